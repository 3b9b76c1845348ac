"""Wording 1: a state and a question → the words of a prompt.

Adapters were trained and profiles were fitted on these words. Other words need a new file beside this one.
"""

import json
import re
from typing import NamedTuple

from asktree.planner.questions import Content, Question, as_text

STATE_LEAD = "Text:\n"
QUESTION_LEAD = "Question:"
GAP = "\n\n"
CUE = "Answer:"  # starts the reply
YES_NO = ("no", "yes")

_NO_INSTRUCTIONS = {
    "noul": "Does the text meet the criteria?",
    "choice": "Which option fits the text best?",
    "score": "Which level fits the text best?",
}
# Names that say nothing by themselves: "", b, a1, option_2, 7, C-17, a UUID.
_OPAQUE = re.compile(r"[a-z]?|[a-z]{0,8}[ _.:#-]?\d[\d_.-]*[a-z]?|(?=.*\d)[\da-f-]{8,}", re.IGNORECASE | re.ASCII)


class Words(NamedTuple):
    question: str
    labels: list[str]  # what the model would reply, for each outcome in order


def word_state(state: Content) -> str:
    return as_text(state)


def word_question(question: Question, hint: str) -> Words:
    """`hint` ends a yes/no question."""
    asked, texts = _instructions(question), _descriptions(question)
    if question.type == "noul":
        rules = [f"\n{word} if: {texts[key]}" for word, key in (("Yes", "true"), ("No", "false")) if texts[key]]
        return Words(asked + "".join(rules) + (hint and ("\n" if rules else " ") + hint), list(YES_NO))
    if question.type == "score":
        labels = [text or '""' for text in texts.values()]
        return Words(asked + "\nOptions, lowest first:" + "".join(f"\n- {label}" for label in labels), labels)
    options = [_option(name, text) for name, text in texts.items()]
    # Sorted, so that the order in which options were listed cannot move an answer.
    listing = "".join(f"\n- {line}" for _, line in sorted(options))
    return Words(f"{asked}\nOptions:{listing}", [label for label, _ in options])


def option_cues(question: Question, labels: list[str]) -> list[str]:
    """The starts of the replies that ask yes or no of each option, or of each threshold between levels."""
    if question.type == "score":
        return [f'Is it "{label}" or higher? {CUE}' for label in labels[1:]]
    return [f'Is it "{label}"? {CUE}' for label in labels]


def word_by_description(question: Question, hint: str) -> list[str] | None:
    """For a choice whose names are mostly opaque: its instructions, then a yes/no question for each option.

    Replies fork at their first words, and a description's first word says little about it.
    """
    texts = _descriptions(question) if question.type == "choice" else {}
    opaque = [name for name, text in texts.items() if text and _OPAQUE.fullmatch(name)]
    if len(opaque) <= max(1, len(texts) / 2):
        return None
    lines = [_option(name, text)[1] for name, text in texts.items()]
    return [f"{_instructions(question)} Is the answer:", *(f" {line}? {hint}".rstrip() for line in lines)]


def _instructions(question: Question) -> str:
    return f" {as_text(question.instructions).strip() or _NO_INSTRUCTIONS[question.type]}"


def _descriptions(question: Question) -> dict[str, str]:
    return {outcome: as_text(content).strip().replace("\n", "\n  ") for outcome, content in question.criteria.items()}


def _option(name: str, description: str) -> tuple[str, str]:
    """Its label, and its line in the list."""
    plain = name and name.isprintable() and name == name.strip() and not name.startswith('"')
    shown = name if plain else json.dumps(name, ensure_ascii=False)
    if description and _OPAQUE.fullmatch(name):
        return (f"{description} ({shown})",) * 2  # a small model picks by meaning, and cannot look an id up
    return shown, f"{shown}: {description}" if description else shown
