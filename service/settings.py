"""The settings of what answers. Each is defined here alone: the flags and Python's arguments are made from these."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from asktree.kinds import SHARE, SIZE, SWITCH, check_settings, one_of, setting, text, whole
from asktree.models.errors import ModelError
from asktree.planner.wording.recipes import RECIPES

DEFAULT_CTX = 32_768
LEAST_DEFAULT_CTX = 8192  # however little memory there is
MOST_READ_IN_WINDOWS = 2_000_000  # characters
DEFAULT_CACHE_BYTES = 512 << 20

Readout = Literal["names", "per-option"]
Precision = Literal["exact", "fast"]
Device = Literal["CPU", "GPU", "AUTO"]
READOUTS: tuple[Readout, ...] = get_args(Readout)
PRECISIONS: tuple[Precision, ...] = get_args(Precision)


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

    model: str | None = setting(
        None,
        text("MODEL"),
        "large (the default where it fits), small, owner/name[@revision] on the hub, or a model's folder",
    )
    adapter: str | None = setting(
        None, text("ADAPTER"), "a PEFT LoRA folder, a shipped adapter's name, or none; small and large have their own"
    )
    profiles: tuple[ProfileFile, ...] = ()
    threads: int | None = setting(None, whole(1), "cores to use; by default all that affinity and the cgroup allow")
    device: Device = setting(
        "CPU", one_of(get_args(Device)), "AUTO takes an Intel GPU if it passes a check, or else the CPU"
    )
    readout: Readout | None = setting(
        None, one_of(READOUTS), "names, the default, reads the options' names in one prompt; per-option asks of each"
    )
    precision: Precision | None = setting(
        None, one_of(PRECISIONS), "fast computes in int8, and is the default on x86 CPUs; exact computes in f32"
    )
    whole_state: bool = setting(False, SWITCH, "show the state just once, and no named item or passage of it again")
    recipe: str | None = setting(None, one_of(list(RECIPES), "NAME"), "the prompts' form; by default the adapter's own")
    name: str | None = setting(None, text("NAME"), "the model's name in requests and answers; by default its own")
    ctx: int | None = setting(
        None, whole(1), f"most tokens of the state plus any one question; by default {DEFAULT_CTX}, if memory allows"
    )
    passages: bool = setting(False, SWITCH, "answer a state past --ctx from its passages, instead of refusing it")
    max_request_tokens: int = setting(131_072, whole(1), "most tokens of a whole request")
    batch_tokens: int = setting(384, whole(1, 4096), "most new tokens in one call")
    cache_bytes: int | None = setting(None, SIZE, "the cache's size; by default 512M, or an eighth of the memory")
    escalate_to: str | None = setting(
        None,
        text("MODEL|URL"),
        "ask this model, or this System One server (key: TYPESAFE_API_KEY), the questions with unsure answers",
    )
    # docs/escalation.md has the measurements behind this default.
    escalate_below: float = setting(
        0.6, SHARE, "an answer is unsure if its confidence is under this, or if its fit abstains"
    )
    also_serve: str | None = setting(None, text("MODEL"), "a second model, for the requests that name it")
    state_cache_tokens: int | None = setting(None, whole(0), "the cache's size in tokens")
    state_cache: int | None = setting(None, whole(0), "most states kept; 0 keeps only the fixed start")
    warmup: int = setting(0, whole(0), "compile calls of up to this many tokens before serving")

    def __post_init__(self) -> None:
        check_settings(self)

    @property
    def limits(self) -> list[int]:
        """Those on a request's tokens."""
        return [self.ctx or DEFAULT_CTX, self.max_request_tokens]

    def for_model(self, model: str | None) -> "Settings":
        """The same machine and limits for another model, without what belongs to the first."""
        return replace(
            self, model=model, adapter=None, profiles=(), name=None, recipe=None, also_serve=None, escalate_to=None
        )
