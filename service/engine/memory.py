"""How much memory a model takes, and so how long a state it can hold. docs/benchmarks.md has the measurements."""

from collections.abc import Sequence

from asktree.models.graph.precisions import PRECISIONS
from asktree.models.machine import usable_memory
from asktree.models.runtime.pool import slot_bytes
from asktree.profiles.selection import Selection
from asktree.settings import DEFAULT_CACHE_BYTES, DEFAULT_CTX, LEAST_DEFAULT_CTX, Settings

_WORKING_BYTES = 900 << 20  # Python, OpenVINO and the tensors of a long call
_ENCODER_BYTES = 500 << 20  # the multilingual one, half of it for its tokenizer
_BUFFERS = 14  # of the CPU plugin's, which each grow to hold what one layer sees of the cache
_LEFT_FREE = 900 << 20  # for the mapped embeddings, and the system


def memory_needed(selection: Selection, settings: Settings) -> int:
    """The most that a model is expected to hold, with a full pool."""
    each = _token_bytes(selection)
    longest = 2 * settings.ctx if settings.ctx else DEFAULT_CTX
    cached = max(cache_tokens(settings, each), longest) + 5 * settings.batch_tokens
    return _fixed_bytes(selection) + each * cached + _buffer_bytes(selection) * longest


def tokens_held(selections: Sequence[Selection]) -> int:
    """The longest prompt that all these models can hold at once. It follows from the total memory, never from load."""
    spare = usable_memory() - _LEFT_FREE - sum(map(_fixed_bytes, selections))
    return max(0, spare // sum(_token_bytes(selection) + _buffer_bytes(selection) for selection in selections))


def cache_tokens(settings: Settings, bytes_per_token: int) -> int:
    """The tightest of the budgets given. The default stays within an eighth of the memory."""
    budgets = _budgets(settings, bytes_per_token)
    default = max(DEFAULT_CACHE_BYTES, (settings.ctx or LEAST_DEFAULT_CTX) * bytes_per_token)
    return min(budgets, default=min(default, usable_memory() // 8) // bytes_per_token)


def has_default_cache(settings: Settings) -> bool:
    return not _budgets(settings, 1)


def _budgets(settings: Settings, bytes_per_token: int) -> list[int]:
    budgets = [] if settings.state_cache_tokens is None else [settings.state_cache_tokens]
    if settings.cache_bytes is not None:
        budgets.append(settings.cache_bytes // bytes_per_token)
    if settings.state_cache == 0:
        budgets.append(0)
    return budgets


def _fixed_bytes(selection: Selection) -> int:
    arch, precision = selection.folder.architecture, PRECISIONS[selection.spec.precision]
    copies = 2 if precision.has_streams(arch) else precision.packed_copies
    encoder = _ENCODER_BYTES if "multilingual" in selection.encoders else 0
    return copies * precision.weight_bytes(arch) + encoder + _WORKING_BYTES


def _buffer_bytes(selection: Selection) -> int:
    """For each token that a call sees."""
    arch, precision = selection.folder.architecture, PRECISIONS[selection.spec.precision]
    copies = 2 if precision.has_streams(arch) else 1
    return copies * _BUFFERS * 4 * arch.num_key_value_heads * precision.cached_form(arch)[1]


def _token_bytes(selection: Selection) -> int:
    return slot_bytes(selection.folder.architecture, PRECISIONS[selection.spec.precision], selection.fits.depths)
