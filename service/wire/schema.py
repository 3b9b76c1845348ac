"""The request's shape. These definitions validate requests, and make the OpenAPI document."""

import difflib
import math
from collections.abc import Hashable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from asktree.errors import Fault, RequestError, preview
from asktree.planner import questions as planned
from asktree.planner.gaze import Search
from asktree.planner.sets import SetQuestion, join_members, member_ids
from asktree.wire.media import TEXT_ONLY, refuse_media_keys, refuse_media_parts
from asktree.wire.parsing import MAX_BODY_BYTES
from asktree.wire.trace import Trace

MAX_QUESTIONS = 1024
MAX_OPTIONS = 255
MAX_LEVELS = 10

_MEANT = {
    **dict.fromkeys(["options", "choices", "levels", "labels"], "criteria"),
    **dict.fromkeys(["question", "prompt", "description"], "instructions"),
    "yes": "true",
    "no": "false",
}


def _fault(kind: str, message: str) -> PydanticCustomError:
    return PydanticCustomError(kind, "{message}", {"message": message})


def _content(value: Any) -> Any:
    if not isinstance(value, str | dict | list):
        raise _fault("content_type", "must be a string, an object or an array")
    return value


def _between(most: int, what: str) -> BeforeValidator:
    """Counts before anything inside is looked at."""

    def check(value: Any) -> Any:
        if isinstance(value, dict | list) and not 1 <= len(value) <= most:
            kind = "too_long" if value else "too_short"
            raise _fault(kind, f"has {len(value):,} {what}; the limit is 1 to {most:,}")
        return value

    return BeforeValidator(check)


Content = Annotated[planned.Content, BeforeValidator(_content)]
Options = Annotated[
    dict[str, Content | None], Field(min_length=1, max_length=MAX_OPTIONS), _between(MAX_OPTIONS, "options")
]


class _Closed(BaseModel):
    """Dropping a mistyped key would change the question in silence, so it is refused."""

    model_config = ConfigDict(strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        known = list(cls.model_fields)
        for key in value if isinstance(value, dict) else ():
            if key not in known:
                short = key[:20].strip().lower()
                guess = difflib.get_close_matches(_MEANT.get(short, short), known, n=1)
                hint = f"Did you mean {guess[0]!r}? " if guess else ""
                keys = ", ".join(map(repr, known))
                raise _fault("extra_forbidden", f"has the unknown key {preview(key)}. {hint}The keys are {keys}")
        return value


class NoulCriteria(_Closed):
    true: Content | None = None
    false: Content | None = None


class NoulQuestion(_Closed):
    """A yes/no question. It needs instructions, criteria or both."""

    type: Literal["noul"]
    instructions: Content | None = None
    criteria: NoulCriteria | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if self.instructions is None and all(text is None for text in self.outcomes().values()):
            raise _fault("missing", "needs instructions or criteria")
        return self

    def outcomes(self) -> dict[str, planned.Content | None]:
        criteria = self.criteria or NoulCriteria()
        return {"false": criteria.false, "true": criteria.true}


class ChoiceQuestion(_Closed):
    """One of several options. `criteria` maps each option's name to its description, or to null."""

    type: Literal["choice"]
    instructions: Content | None = None
    criteria: Options

    def outcomes(self) -> dict[str, planned.Content | None]:
        return self.criteria


class OptionsQuestion(_Closed):
    """Any number of options, each with a probability of its own. `criteria` is as a choice's."""

    type: Literal["set"]
    instructions: Content | None = None
    criteria: Options

    def outcomes(self) -> dict[str, planned.Content | None]:
        return self.criteria


class ScoreQuestion(_Closed):
    """A place on a scale. `criteria` lists its levels, lowest first."""

    type: Literal["score"]
    instructions: Content | None = None
    criteria: Annotated[list[Content], Field(min_length=1, max_length=MAX_LEVELS), _between(MAX_LEVELS, "levels")]

    def outcomes(self) -> dict[str, planned.Content | None]:
        return {str(index): level for index, level in enumerate(self.criteria)}


class SystemOneRequest(BaseModel):
    """Unknown keys at this level are ignored, as gateways add their own. One that holds images or files is refused."""

    model_config = ConfigDict(strict=True)

    model: str = Field(description="The served model's name, or any jev-* alias.")
    state: Content
    questions: Annotated[
        dict[
            Annotated[str, Field(min_length=1)],
            Annotated[NoulQuestion | ChoiceQuestion | ScoreQuestion | OptionsQuestion, Field(discriminator="type")],
        ],
        Field(min_length=1, max_length=MAX_QUESTIONS, fail_fast=True),
        _between(MAX_QUESTIONS, "questions"),
    ]
    x_evidence: bool = Field(False, description="Each answer then lists the passages behind it.")
    x_passages: bool = Field(False, description="A state past the context is then answered from passages.")


class Request(NamedTuple):
    """One that has been checked."""

    model: str
    state: planned.Content
    questions: dict[str, planned.Question]
    tenant: Hashable = None  # requests share cached texts only within one
    deadline: float = math.inf  # by `time.monotonic`. No queue and no other server is waited for past it
    trace: Trace | None = None
    sets: Mapping[str, SetQuestion] = {}  # `questions` has a yes/no for each of their options
    record_as: str = ""  # its id in the record, if it is to be kept
    wants_evidence: bool = False
    by_passages: bool = False  # if the state is past the context
    is_recorded: bool = False  # already, with another server's answers or an earlier model's
    search: Search | None = None


Response = dict[str, Any]  # as the wire has it


def make_response(model: str, answers: dict[str, Any], input_tokens: int) -> Response:
    return {"model": model, "answers": answers, "usage": {"input_tokens": input_tokens, "output_tokens": 0}}


def validate_request(value: Any, model_optional: bool = False) -> Request:
    """`value` comes from `parse_json`. Raises RequestError at the first fault."""
    if isinstance(value, dict):
        refuse_media_keys(value)
        if model_optional:
            value = {"model": "jev-latest", **value}
    try:
        request = SystemOneRequest.model_validate(value)
    except ValidationError as error:
        raise _explain(error.errors(include_url=False)[0]) from None
    refuse_media_parts(request.state, ("state",))
    for name, asked in request.questions.items():
        refuse_media_parts(asked.instructions, ("questions", name, "instructions"))
        refuse_media_parts(list(asked.outcomes().values()), ("questions", name, "criteria"))
    questions: dict[str, planned.Question] = {}
    sets: dict[str, SetQuestion] = {}
    taken = set(request.questions)
    repeated = 0  # characters
    for name, asked in request.questions.items():
        if asked.type == "set":
            repeated += len(asked.criteria) * (len(name) + len(planned.as_text(asked.instructions)))
            _check_members(name, len(taken) + len(asked.criteria) - len(sets) - 1, repeated)
            sets[name] = SetQuestion(asked.instructions, asked.criteria, member_ids(name, asked.criteria, taken))
            questions |= sets[name].members()
        else:
            questions[name] = planned.Question(asked.type, asked.instructions, asked.outcomes())
    return Request(
        request.model,
        request.state,
        questions,
        sets=sets,
        wants_evidence=request.x_evidence,
        by_passages=request.x_passages,
    )


def _check_members(name: str, questions: int, repeated: int) -> None:
    if questions > MAX_QUESTIONS:
        message = f"each option of a set counts as a question, and the limit is {MAX_QUESTIONS:,}."
        raise RequestError(message, ("questions", name, "criteria"), Fault.TOO_LONG)
    if repeated > MAX_BODY_BYTES:
        message = f"a set's instructions count once for each option, and the limit is {MAX_BODY_BYTES:,} characters."
        raise RequestError(message, ("questions", name, "instructions"), Fault.TOO_LONG)


def validate_row(row: dict[str, Any]) -> Request:
    """A request in a file of them. There `file` is a usual name for a column that says where the row came from."""
    return validate_request({key: value for key, value in row.items() if key != "file"}, model_optional=True)


def make_request(state: Any, questions: Any) -> Request:
    return validate_request({"state": state, "questions": questions}, model_optional=True)


def write_question(question: planned.Question) -> dict[str, Any]:
    """As the wire has it."""
    described = {outcome: content for outcome, content in question.criteria.items() if content is not None}
    forms = {"noul": described or None, "choice": dict(question.criteria), "score": list(question.criteria.values())}
    written = {"type": question.type, "instructions": question.instructions, "criteria": forms[question.type]}
    return {key: value for key, value in written.items() if value is not None}


def write_questions(request: Request) -> dict[str, Any]:
    """As they were sent, with each set as one."""
    sets = {
        name: write_question(planned.Question("choice", asked.instructions, asked.criteria)) | {"type": "set"}
        for name, asked in request.sets.items()
    }
    written = {name: write_question(question) for name, question in request.questions.items()}
    return join_members(written, request.sets, sets)


def _explain(error: ErrorDetails) -> RequestError:
    kind, loc = error["type"], error["loc"]
    if loc == ("questions", "", "[key]"):
        return RequestError("an id may not be empty.", loc[:2], kind)
    if kind.startswith("union_tag"):
        found = error["input"].get("type")
        message = TEXT_ONLY if found == "box" else "type must be 'noul', 'choice', 'score' or 'set'."
        return RequestError(message, (*loc, "type"), kind)
    loc = loc[:2] + loc[3:]  # pydantic puts the question's type after its id
    inner = loc[2:] if len(loc) > 1 else loc or ("the request",)
    subject = (
        str(inner[0]) + "".join(f"[{preview(key) if isinstance(key, str) else key}]" for key in inner[1:])
        if inner
        else "it"
    )
    complaints = {
        **dict.fromkeys(["dict_type", "model_type", "model_attributes_type"], "must be an object"),
        "list_type": "must be an array",
        "string_type": "must be a string",
        "bool_type": "must be true or false",
    }
    complaint = "is missing" if kind == "missing" and inner else complaints.get(kind, error["msg"])
    return RequestError(f"{subject} {complaint}.", loc, kind)
