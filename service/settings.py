"""How an engine is set up. The Python API's arguments and the command line's flags both end here."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from asktree.models.errors import ModelError
from asktree.planner.wording.recipes import RECIPES

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
DEFAULT_CTX = 8192
DEFAULT_CACHE_BYTES = 512 << 20
DEFAULT_ESCALATE_BELOW = 0.6  # docs/escalation.md has the measurements behind it

Readout = Literal["names", "per-option"]
Precision = Literal["exact", "fast"]
Device = Literal["CPU", "GPU", "AUTO"]
READOUTS: tuple[Readout, ...] = get_args(Readout)
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
DEVICES: tuple[Device, ...] = get_args(Device)


def is_url(model: str) -> bool:
    """Whether a teacher or a model to escalate to is a server."""
    return "://" in model


class ProfileFile(NamedTuple):
    name: str  # for messages
    content: bytes

    @classmethod
    def read(cls, path: str | PathLike[str]) -> "ProfileFile":
        try:
            return cls(str(path), Path(path).read_bytes())
        except OSError as error:
            raise ModelError(f"cannot read the profile {path}: {error.strerror}.") from None


@dataclass(frozen=True)
class Settings:
    """None leaves a setting to the profiles, or else to the defaults for the model and the machine."""

    model: str | None = None
    adapter: str | None = None
    profiles: tuple[ProfileFile, ...] = ()
    name: str | None = None
    threads: int | None = None
    device: Device = "CPU"
    readout: Readout | None = None
    precision: Precision | None = None
    recipe: str | None = None
    whole_state: bool = False  # questions see all of it, whatever paths they name
    ctx: int | None = None  # tokens of the state plus any one question
    max_request_tokens: int = 131_072
    batch_tokens: int = 384  # new tokens in one call
    warmup: int = 0  # tokens
    cache_bytes: int | None = None
    state_cache: int | None = None  # states
    state_cache_tokens: int | None = None
    also_serve: str | None = None  # a second model, which requests can name
    escalate_to: str | None = None  # a second model or a server's URL, which gets the unsure questions
    escalate_below: float = DEFAULT_ESCALATE_BELOW
    escalate_adapter: str | None = None  # of that second model; only a resumed run sets it

    @property
    def escalation_url(self) -> str | None:
        return self.escalate_to if self.escalate_to and is_url(self.escalate_to) else None

    @property
    def other_models(self) -> list[str]:
        """Those that are loaded beside the first, the one to escalate to before any other."""
        return list(dict.fromkeys(filter(None, [None if self.escalation_url else self.escalate_to, self.also_serve])))

    def for_model(self, model: str) -> "Settings":
        """The same machine and limits for another model, without what belongs to the first."""
        unset: dict[str, Any] = dict.fromkeys(["name", "recipe", "also_serve", "escalate_to", "escalate_adapter"])
        adapter = self.escalate_adapter if model == self.escalate_to else None
        return replace(self, model=model, adapter=adapter, profiles=(), **unset)

    def __post_init__(self) -> None:
        for name, allowed in (("readout", READOUTS), ("precision", PRECISIONS), ("device", DEVICES)):
            if getattr(self, name) not in (*allowed, getattr(Settings, name)):
                raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {getattr(self, name)!r}")
        if self.recipe not in (None, *RECIPES):
            raise ValueError(f"recipe must be {' or '.join(map(repr, RECIPES))}, not {self.recipe!r}")
        if not isinstance(self.escalate_below, int | float) or not 0 <= self.escalate_below <= 1:
            raise ValueError(f"escalate_below must be a number from 0 to 1, not {self.escalate_below!r}")
        least = dict.fromkeys(["threads", "ctx", "max_request_tokens", "batch_tokens"], 1)
        least |= dict.fromkeys(["warmup", "cache_bytes", "state_cache", "state_cache_tokens"], 0)
        for name, minimum in least.items():
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < minimum):
                raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
