"""Planning a request within its token limits. One that is over them is refused before the rest is tokenized."""

from collections.abc import Iterable, Mapping

from asktree.answering.workers import Check
from asktree.engine.jobs import Job
from asktree.engine.model import Model, TokenLimits
from asktree.errors import TOO_MANY_TOKENS, Fault, PastContext, TooManyTokens
from asktree.models.graph.decoder import gaze_depths
from asktree.planner.gaze import GazeReading, Search, prompts_of
from asktree.planner.passages import cut_into_passages
from asktree.planner.paths import Paths
from asktree.planner.plan import Plan
from asktree.planner.prompter import State
from asktree.planner.prompts import Prompt, TokenCounter
from asktree.planner.questions import Content, count_characters
from asktree.planner.readout import FittedReading, Reading
from asktree.planner.second_look import LONG_STATE, SecondLook, sought_by
from asktree.profiles.selection import Selection
from asktree.wire.schema import Request

# Prose has about 4 characters a token. Text past this many for each allowed token is refused unread.
_CHARACTERS_PER_TOKEN = 32
_REQUEST_CHARACTERS_PER_TOKEN = 8

_SHORTEN = "Shorten it or raise --ctx"
_IN_WINDOWS = 'Shorten it, raise --ctx, or have it answered from passages with "x_passages": true or --passages'
_SPLIT = "Split the request or raise --max-request-tokens"

Loc = tuple[str, ...]


def plan_request(model: Model, selection: Selection, request: Request, check: Check) -> Plan:
    """Its time grows in line with the request. `check` is called before each question, to stop what nobody awaits."""
    limits, prompter = model.limits, model.prompter
    _check_characters(request, limits)
    state = prompter.read_state(request.state)
    _check(len(state.tokens), limits.ctx, "the state has {} tokens", _IN_WINDOWS, ("state",), PastContext)
    if request.search:
        return _plan_search(model, state, request.search, request.questions)
    fits = {name: selection.fits.find(name, question) for name, question in request.questions.items()}
    prompters = {name: model.prompter_for(fit.view) if fit else prompter for name, fit in fits.items()}

    compared = 0
    for name, question in request.questions.items():
        check()
        if prompters[name].wants_opinion(question):  # the encoder is slow, so it reads nothing that will be refused
            size = prompter.count_tokens(question)
            compared += size
            _check(size, limits.ctx, "{} tokens", _SHORTEN, ("questions", name))
            _check(compared, limits.request, "the request reaches {} tokens here", _SPLIT, ("questions", name))

    readings: dict[str, Reading | FittedReading] = {}
    encoders = model.embedders(selection, request.tenant)
    counter = TokenCounter()
    total = 0
    for name, question in request.questions.items():
        check()
        if fit := fits[name]:
            readings[name] = prompters[name].plan_fitted(state, question, fit, encoders)
        else:
            readings[name] = prompters[name].plan(state, question, encoders)
        _check_size(readings[name], len(state.tokens), limits, ("questions", name))
        total += sum(map(counter.add, readings[name].prompts))
        _check(total, limits.request, "the request reaches {} tokens here", _SPLIT, ("questions", name))
    prompts = tuple(prompt for reading in readings.values() for prompt in reading.prompts)
    second_look = _plan_second_look(model, state, readings) if selection.spec.view == "repeated" else None
    return Plan(state.tokens, readings, prompts, total or len(state.tokens), second_look)  # an encoder has no prompts


def plan_again(model: Model, content: Content, first: Job, check: Check) -> Plan:
    """What follows a job with a second look. Its prompts are only those of the questions that are shown passages."""
    plan = first.plan
    assert plan.second_look
    state = State(content, plan.state, Paths(content))
    readings = dict(plan.readings)
    prompts: list[Prompt] = []
    for name, passages in plan.second_look.chosen(first.results).items():
        check()
        reading = readings[name]
        assert isinstance(reading, Reading)
        again = model.prompter.plan_again(state, reading, passages)
        if _longest(again) <= model.limits.prompt:  # or else they are in the state all the same
            readings[name] = again
            prompts += again.prompts
    return Plan(plan.state, readings, tuple(prompts), plan.input_tokens)


def _plan_second_look(model: Model, state: State, readings: Mapping[str, Reading | FittedReading]) -> SecondLook | None:
    """A fit holds only for its own prompts, and a question that names items has been shown those."""
    if len(state.tokens) < LONG_STATE:
        return None
    sought = {
        name: own
        for name, reading in readings.items()
        if isinstance(reading, Reading) and not reading.tokens_again and (own := sought_by(reading.question)).question
    }
    if not sought or not (passages := list(cut_into_passages(state.content))):
        return None
    return SecondLook(passages, _gazes(model, state, Search(passages, sought), sought))


def _gazes(model: Model, state: State, search: Search, names: Iterable[str]) -> dict[str, GazeReading]:
    return model.prompter.plan_search(state, search, names, gaze_depths(model.folder.architecture)[-1])


def _longest(reading: Reading | FittedReading | GazeReading) -> int:
    """Of its prompts, in tokens after the fixed start."""
    return max((prompt.length - len(prompt.parts[0]) for prompt in reading.prompts), default=0)


def _plan_search(model: Model, state: State, search: Search, names: Iterable[str]) -> Plan:
    """It follows the answers to the same questions, so the state's tokens have been counted."""
    readings = _gazes(model, state, search, names)
    for name, reading in readings.items():
        _check(_longest(reading), model.limits.prompt, "{} tokens with the state", _SHORTEN, ("questions", name))
    prompts = prompts_of(readings)
    tokens = sum(map(TokenCounter().add, prompts)) - len(state.tokens)
    return Plan(state.tokens, readings, prompts, tokens)


def _check_size(reading: Reading | FittedReading, state: int, limits: TokenLimits, loc: Loc) -> None:
    """A question that names paths has room of its own beside the state, which its items are shown again in."""
    size = _longest(reading)
    own = size - state - reading.tokens_again
    # A window takes up to half of the context.
    advice, refusal = (_IN_WINDOWS, PastContext) if own <= limits.ctx // 2 else (_SHORTEN, TooManyTokens)
    if reading.tokens_again:
        _check(own, limits.ctx, "{} tokens", _SHORTEN, loc)
        _check(size, limits.prompt, "{} tokens with the state and the items that it names", advice, loc, refusal)
    else:
        _check(size, limits.ctx, "{} tokens with the state", advice, loc, refusal)


def _check_characters(request: Request, limits: TokenLimits) -> None:
    most = limits.ctx * _CHARACTERS_PER_TOKEN
    most_in_all = max(2 * most, limits.request * _REQUEST_CHARACTERS_PER_TOKEN)
    reason = f"That is for {limits.ctx:,} tokens."
    total = count_characters(request.state)
    _check(total, most, "the state has {} characters", f"{reason} {_IN_WINDOWS}", ("state",), PastContext)
    for name, question in request.questions.items():
        characters = count_characters([question.instructions, question.criteria])
        total += characters
        _check(characters, most, "{} characters", f"{reason} {_SHORTEN}", ("questions", name))
        _check(total, most_in_all, "the request reaches {} characters here", _SPLIT, ("questions", name))


def _check(
    size: int, limit: int, sentence: str, advice: str, loc: Loc, refusal: type[TooManyTokens] = TooManyTokens
) -> None:
    if size > limit:
        excess = f"{sentence.format(f'{size:,}')}, over the limit of {limit:,}"
        raise refusal(f"{excess}. {advice} ({TOO_MANY_TOKENS}).", loc, Fault.TOO_LONG)
