"""Planning a request within its token limits. One that is over them is refused before the rest is tokenized."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from asktree.errors import RequestError
from asktree.planner.planner import Planner
from asktree.planner.prompts import TokenCounter
from asktree.planner.readout import Reading
from asktree.schema import Request
from asktree.tree import Ints

# Prose has about 4 bytes a token. Text past this many for each allowed token is refused unread.
_BYTES_PER_TOKEN = 32
_REQUEST_BYTES_PER_TOKEN = 8

_SHORTEN = "Shorten it or raise --ctx"
_SPLIT = "Split the request or raise --max-request-tokens"


@dataclass(frozen=True)
class TokenLimits:
    ctx: int  # the state plus any one question
    request: int


def plan_request(
    planner: Planner, tokenize: Callable[[Sequence[str]], list[Ints]], request: Request, limits: TokenLimits
) -> tuple[dict[str, Reading], int]:
    """Returns how to read each question, and the request's input tokens."""
    known: dict[str, Ints] = {}  # equal texts become one array, which prompts then share
    loc: tuple[str, ...] = ("state",)
    total_bytes = 0

    def too_long(size: str, unit: str, limit: int, advice: str) -> RequestError:
        return RequestError(f"{size} {unit}, over the limit of {limit:,}. {advice}.", loc, "too_long")

    def encode(texts: Sequence[str]) -> list[Ints]:
        nonlocal total_bytes
        new = [text for text in dict.fromkeys(texts) if text not in known]
        sizes = [len(text) if text.isascii() else len(text.encode()) for text in new]
        total_bytes += sum(sizes)
        if max(sizes, default=0) > (most := limits.ctx * _BYTES_PER_TOKEN):
            size = f"{'the state has ' * (loc == ('state',))}{max(sizes):,}"
            raise too_long(size, "bytes", most, f"That is for {limits.ctx:,} tokens: shorten it or raise --ctx")
        if total_bytes > (most := max(most, limits.request * _REQUEST_BYTES_PER_TOKEN)):
            raise too_long(f"the request reaches {total_bytes:,}", "bytes of text here", most, _SPLIT)
        known.update(zip(new, tokenize(new), strict=True))
        return [known[text] for text in texts]

    state = planner.encode_state(request.state, encode)
    if len(state) > limits.ctx:
        raise too_long(f"the state has {len(state):,}", "tokens", limits.ctx, _SHORTEN)
    readings, counter, total = {}, TokenCounter(), 0
    for name, question in request.questions.items():
        loc = ("questions", name)
        reading = readings[name] = planner.plan(state, question, encode)
        size = max(prompt.length - len(prompt.parts[0]) for prompt in reading.prompts)
        if size > limits.ctx:
            raise too_long(f"{size:,}", "tokens with the state", limits.ctx, _SHORTEN)
        total += sum(map(counter.add, reading.prompts))
        if total > limits.request:
            raise too_long(f"the request reaches {total:,}", "tokens here", limits.request, _SPLIT)
    return readings, total
