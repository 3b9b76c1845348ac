"""The passages behind an answer, and documents as files."""

import csv
import json
import random
import zipfile
from concurrent.futures import Future
from email.message import EmailMessage

import pytest
from playwright.sync_api import expect

from asktree.answering.answerer import Answerer
from asktree.answering.evidencing import Evidencing
from asktree.answering.joining import Joining
from asktree.files.documents import read_document
from asktree.planner.gaze import Sought
from asktree.planner.passages import LONGEST, cut_into_passages
from asktree.wire.schema import make_request
from tests.helpers import NOUL, asktree, assert_one_message, body, choice, gains_for
from tests.mock_server import mock_server

FILLER = "The meeting went on as planned, and the minutes were agreed. "
EITHER = choice({"a": "the same", "b": "the same"})


class Seeker(Answerer):
    """Says yes where the state holds the last word of the question, and looks at that word."""

    fingerprint = ""

    def __init__(self):
        self.states = []

    def submit(self, request):
        self.states.append(request.state)
        text = json.dumps(request.state, ensure_ascii=False)
        answers = {name: self.answer_one(question, text) for name, question in request.questions.items()}
        if search := request.search:
            words = {name: sought.question.split()[-1].strip("?") for name, sought in search.sought.items()}
            answers = {name: gains_for(word, search.passages) for name, word in words.items()}
        future = Future()
        future.set_result({"answers": answers, "usage": {"input_tokens": 1}})
        return future

    def answer_one(self, question, text):
        word = question.instructions.split()[-1].strip("?")
        outcome = "no" if f"no {word}" in text else "yes" if word in text else "the text does not say"
        if question.type == "noul":
            return {"type": "noul", "noul": 0.9 if outcome == "yes" else 0.02}
        return {"probabilities": {name: float(name == outcome) for name in question.criteria}, "confidence": 1}


@pytest.fixture(params=[True, False], ids=["a local model", "another server"])
def is_local(request):
    return request.param


def evidence(state, question, seeker=None, is_local=True):
    asked = {"q": NOUL | {"instructions": question} if isinstance(question, str) else question}
    seeker = seeker or Seeker()
    answerer = Joining(Evidencing(seeker, seeker if is_local else None))
    return answerer.answer(make_request(state, asked)._replace(wants_evidence=True))["answers"]["q"]["x_evidence"]


@pytest.mark.parametrize("letters", ["ab .\n", "ab", "字文。", "字😀", "a \f\r\n"])
def test_passages_cover_any_text_and_say_where_they_are(letters):
    draw = random.Random(0)
    for _ in range(20):
        text = "".join(draw.choices(letters, k=draw.randrange(3000)))
        passages = [passage.described() for passage in cut_into_passages(text)]
        assert all(
            0 < len(found["text"]) <= LONGEST and text[found["start"] : found["end"]] == found["text"]
            for found in passages
        )
        assert "".join("".join(found["text"] for found in passages).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("filler", "fact", "word"),
    [(FILLER, "We will call our lawyer. ", "lawyer"), ("会議は予定どおり進んだ", "弁護士に相談します", "弁護士")],
)
@pytest.mark.parametrize("place", [0, 150, 300])
def test_the_deciding_passage_is_found_and_a_silent_text_has_none(filler, fact, word, place, is_local):
    (found,) = evidence(
        filler * place + fact + filler * (300 - place), f"Is there a threat with a {word}?", is_local=is_local
    )
    assert word in found["text"] and found["start"] <= len(filler) * place + len(fact) and "path" not in found
    assert evidence(filler * 300, f"Is there a threat with a {word}?", is_local=is_local) == []


def test_a_no_that_the_text_spells_out_has_its_passage(is_local):
    (found,) = evidence(
        FILLER * 150 + "There will be no lawyer. " + FILLER * 150, "Is there a lawyer?", is_local=is_local
    )
    assert "no lawyer" in found["text"]


def test_attention_finds_a_passage_that_other_ones_outdo_in_wording():
    echo = "Did anyone at all make a threat about bringing in someone? "
    (found,) = evidence(echo * 100 + "Law. " + echo * 100, "Did anyone at all make a threat about bringing in Law?")
    assert "Law" in found["text"]


def test_a_no_lists_nothing_where_attention_falls_on_a_passage_that_is_silent():
    class Distracted(Seeker):
        def submit(self, request):
            if request.search:
                request = request._replace(search=request.search._replace(sought={"q": Sought("doctor")}))
            return super().submit(request)

    assert evidence(FILLER * 50 + "a doctor", "Is there a lawyer?", Distracted()) == []


def test_in_json_it_has_a_path_and_stays_within_the_item_that_the_question_names():
    state = {"query": "who?", "the mails": [{"body": "a lawyer"}, {"body": FILLER * 20 + "my lawyer"}]}
    seeker = Seeker()
    (found,) = evidence(state, "Given `query`, does `the mails[1]` name a lawyer?", seeker, is_local=False)
    assert (found["path"], found["end"]) == ('["the mails"][1].body', len(FILLER) * 20 + 9)
    assert all(checked["query"] == "who?" and checked["the mails"][0] is None for checked in seeker.states[1:])


def test_a_thousand_passages_can_be_checked():
    state = {f"t{number}": {"body": f"a lawyer {number}"} for number in range(1000)}
    asked = {name: NOUL | {"instructions": f"Has `{name}` a lawyer?"} for name in state}
    answers = Evidencing(Seeker()).answer(make_request(state, asked)._replace(wants_evidence=True))["answers"]
    assert all(answer["x_evidence"][0]["path"] == f"{name}.body" for name, answer in answers.items())


def test_no_passage_goes_to_the_server_of_escalation(make_assembly):
    with mock_server() as server:
        answerer = make_assembly(escalate_to=server.url, escalate_below=1).answerer
        answerer.answer(make_request(FILLER * 20, {"q": EITHER})._replace(wants_evidence=True))
    assert [request["state"] for request in server.requests] == [FILLER * 20]


def test_a_sets_passages_name_their_options():
    found = evidence("a lawyer", choice(["lawyer", "doctor"]) | {"type": "set"})
    assert found == [{"text": "a lawyer", "start": 0, "end": 8, "option": "lawyer"}]


def test_asking_for_it_changes_no_answer_and_it_repeats(http):
    sent = body(FILLER * 20, q=EITHER, hurt=NOUL)
    plain, first, second = (
        http.post("/v1/systemone", json=sent | {"x_evidence": wanted}).json() for wanted in (False, True, True)
    )
    assert first == second and first["answers"]["q"]["x_evidence"]
    assert all(answer.pop("x_evidence") is not None for answer in first["answers"].values())
    assert first["answers"] == plain["answers"]


def test_the_playground_marks_the_passages_in_the_text(open_page, server):
    page = open_page(server.url)
    expect(page.locator("#model")).to_contain_text("tiny")
    page.locator("#state").fill(text := "😀 <b>" + FILLER * 20)
    page.get_by_label("Find the passages").check()
    page.get_by_role("button", name="Ask", exact=True).click()
    page.get_by_text("Show them in the text").first.click()
    expect(page.locator(".whole mark").first).to_be_visible()
    assert page.locator(".whole pre").first.text_content() == text


def write_word(path, paragraph):
    main = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    relations = "http://schemas.openxmlformats.org/package/2006/relationships"
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"
    spaces = f'xmlns:w="{main}" xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships"'
    run = "<w:r><w:t>{}</w:t></w:r>".format
    table = f"<w:tbl><w:tr><w:tc><w:p>{run('a cell')}</w:p></w:tc></w:tr></w:tbl>"
    content = f"<w:p>{run(paragraph)}<w:ins>{run(' inserted')}</w:ins></w:p>{table}"
    link = f'<Relationship Id="r" Type="{kind}" Target="word/document.xml"/>'
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(
            "_rels/.rels",
            f'<Relationships xmlns="{relations}">{link}</Relationships>',
        )
        file.writestr("word/document.xml", f"<w:document {spaces}><w:body>{content}</w:body></w:document>")


@pytest.fixture
def folder(tmp_path, browser):
    """Chromium prints the PDFs."""
    folder = tmp_path / "documents"
    (folder / "more").mkdir(parents=True)
    page = browser.new_page()
    page.set_content('<p style="break-after: page">First page.</p><p>Second page.</p>')
    page.pdf(path=folder / "two.PDF")
    page.set_content("<canvas></canvas>")
    page.evaluate("document.querySelector('canvas').getContext('2d').fillRect(0, 0, 99, 99)")
    page.pdf(path=folder / "scan.pdf")
    page.close()
    write_word(folder / "more" / "word.docx", "Grüße")
    mail = EmailMessage()
    mail["Subject"] = "Zoë"
    mail.set_content("<style>p {}</style><p>Dear &amp; all</p>", subtype="html")
    mail.add_attachment(b"1", "image", "png", filename="a.png")
    (folder / "mail.eml").write_bytes(bytes(mail))
    (folder / "=note.txt").write_text("A note.\r\n", "utf-16")
    (folder / "broken.docx").write_text("no zip")
    (folder / ".hidden").write_text("x")
    (tmp_path / "q.json").write_text(json.dumps({"q": EITHER}))
    return folder


def test_each_kind_of_document_gives_its_text(folder):
    assert read_document(folder / "more" / "word.docx").split() == ["Grüße", "inserted", "a", "cell"]
    assert read_document(folder / "mail.eml") == "Subject: Zoë\nAttachment, not read: a.png\n\nDear & all"
    assert read_document(folder / "=note.txt") == "A note.\n"


def test_a_folder_is_answered_file_by_file_and_a_scan_is_an_error(folder, tiny):
    def run(*arguments):
        return asktree(*arguments, "--questions=q.json", f"--model={tiny}", "--threads=1", cwd=folder.parent)

    result = run("batch", folder, "--evidence")
    rows = {row["file"]: row for row in csv.DictReader(result.stdout.splitlines(keepends=True))}
    assert (result.returncode, list(rows)) == (
        3,
        ["'=note.txt", "broken.docx", "mail.eml", "more/word.docx", "scan.pdf", "two.PDF"],
    )
    assert [name for name, row in rows.items() if row["error"] and not row["q"]] == ["broken.docx", "scan.pdf"]
    assert "as a scan is" in rows["scan.pdf"]["error"] and "[page 2] Second page." in rows["two.PDF"]["q_evidence"]
    assert "text" not in rows["two.PDF"]
    decided = json.loads(run("decide", folder, "--evidence").stdout)
    assert decided["two.PDF"] == json.loads(run("decide", folder / "two.PDF", "--evidence").stdout)
    assert decided["scan.pdf"] == {"error": rows["scan.pdf"]["error"]}

    wrong = "ab".replace(rows["two.PDF"]["q"], "")
    (folder / "labels.csv").write_text("file,q\nscan.pdf,a\n")
    assert_one_message(run("eval", folder), "scan.pdf")
    (folder / "labels.csv").write_text(f"File,q\ntwo.PDF,{wrong}\n")
    assert run("eval", folder, "--evidence", "--report=report.html").returncode == 0
    assert "<blockquote>[page 2] Second page." in (folder.parent / "report.html").read_text()
