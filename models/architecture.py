"""config.json → the few numbers that describe a decoder, and where a checkpoint keeps each weight."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from asktree.models.errors import ModelError

MODEL_TYPES = ("granite", "granitemoehybrid", "llama")


@dataclass(frozen=True)
class Architecture:
    """A pre-norm decoder with RoPE, grouped-query attention and a gated MLP. Fields are named as in config.json."""

    model_type: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    max_position_embeddings: int
    rms_norm_eps: float
    rope_theta: float
    tie_word_embeddings: bool
    attention_multiplier: float
    embedding_multiplier: float = 1.0
    residual_multiplier: float = 1.0
    logits_scaling: float = 1.0

    @property
    def bytes_per_token(self) -> int:
        """The size of one token's f32 keys and values."""
        return self.num_hidden_layers * 2 * self.num_key_value_heads * self.head_dim * 4

    @property
    def keys_per_token(self) -> float:
        """Attending to this many keys costs a token as much arithmetic as its linear layers do."""
        attention = self.num_attention_heads * self.head_dim
        linear = self.hidden_size * (2 * attention + 2 * self.num_key_value_heads * self.head_dim)
        return (linear + 3 * self.hidden_size * self.intermediate_size) / (2 * attention)


class Weight(NamedTuple):
    name: str  # in a converted folder
    shape: tuple[int, ...]
    source: str  # in the checkpoint
    part: int = 0  # where the source stacks several weights: which one, and of how many
    parts: int = 1


def read_architecture(config: Mapping[str, Any]) -> Architecture:
    """Raises ModelError for whatever the graph would compute differently from the model's own code."""
    model_type = config.get("model_type")
    if model_type not in MODEL_TYPES:
        raise ModelError(f"unsupported architecture {model_type!r}. asktree reads {', '.join(MODEL_TYPES)}.")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if feature := next(_unsupported(config, rope), None):
        raise ModelError(f"unsupported architecture: this {model_type} model uses {feature}.")
    try:
        hidden, heads = int(config["hidden_size"]), int(config["num_attention_heads"])
        head_dim = int(config.get("head_dim") or hidden // heads)
        multipliers = ("attention_multiplier", "embedding_multiplier", "residual_multiplier", "logits_scaling")
        scales = (
            {"attention_multiplier": head_dim**-0.5}
            if model_type == "llama"
            else {key: float(config.get(key, 1.0)) for key in multipliers}
        )
        return Architecture(
            model_type=model_type,
            vocab_size=int(config["vocab_size"]),
            hidden_size=hidden,
            intermediate_size=int(
                config["shared_intermediate_size" if model_type == "granitemoehybrid" else "intermediate_size"]
            ),
            num_hidden_layers=int(config["num_hidden_layers"]),
            num_attention_heads=heads,
            num_key_value_heads=int(config.get("num_key_value_heads") or heads),
            head_dim=head_dim,
            max_position_embeddings=int(config.get("max_position_embeddings", 2048)),
            rms_norm_eps=float(config.get("rms_norm_eps", 1e-6)),
            rope_theta=float(rope.get("rope_theta") or config.get("rope_theta", 10_000.0)),
            tie_word_embeddings=bool(config.get("tie_word_embeddings", False)),
            **scales,
        )
    except KeyError as error:
        raise ModelError(f"config.json lacks {error}.") from None
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise ModelError(f"config.json has a bad size: {error}.") from None


def _unsupported(config: Mapping[str, Any], rope: Mapping[str, Any]) -> Iterator[str]:
    if config["model_type"] == "granitemoehybrid":
        if set(config.get("layer_types") or ["mamba"]) - {"attention", "full_attention"}:
            yield "state-space (mamba) layers"
        if config.get("num_local_experts", 8):
            yield "experts (num_local_experts)"
        if config.get("position_embedding_type") != "rope":
            yield "no rotary positions (position_embedding_type)"
    if (kind := rope.get("rope_type", rope.get("type", "default"))) != "default":
        yield f"RoPE scaling ({kind})"
    if config.get("hidden_act", "silu") != "silu":
        yield f"the activation {config['hidden_act']!r}"
    yield from (key for key in ("attention_bias", "mlp_bias", "quantization_config") if config.get(key))


def list_weights(arch: Architecture) -> Iterator[Weight]:
    hidden, inner = arch.hidden_size, arch.intermediate_size
    queries, keys = arch.num_attention_heads * arch.head_dim, arch.num_key_value_heads * arch.head_dim

    def plain(name: str, *shape: int) -> Weight:
        return Weight(name, shape, f"model.{name}.weight")

    yield plain("embed_tokens", arch.vocab_size, hidden)
    yield plain("norm", hidden)
    if not arch.tie_word_embeddings:
        yield Weight("lm_head", (arch.vocab_size, hidden), "lm_head.weight")
    for layer in (f"layers.{index}" for index in range(arch.num_hidden_layers)):
        yield plain(f"{layer}.input_layernorm", hidden)
        yield plain(f"{layer}.self_attn.q_proj", queries, hidden)
        yield plain(f"{layer}.self_attn.k_proj", keys, hidden)
        yield plain(f"{layer}.self_attn.v_proj", keys, hidden)
        yield plain(f"{layer}.self_attn.o_proj", hidden, queries)
        yield plain(f"{layer}.post_attention_layernorm", hidden)
        if arch.model_type == "granitemoehybrid":
            mlp = f"model.{layer}.shared_mlp"
            yield Weight(f"{layer}.mlp.gate_proj", (inner, hidden), f"{mlp}.input_linear.weight", 0, 2)
            yield Weight(f"{layer}.mlp.up_proj", (inner, hidden), f"{mlp}.input_linear.weight", 1, 2)
            yield Weight(f"{layer}.mlp.down_proj", (hidden, inner), f"{mlp}.output_linear.weight")
        else:
            yield plain(f"{layer}.mlp.gate_proj", inner, hidden)
            yield plain(f"{layer}.mlp.up_proj", inner, hidden)
            yield plain(f"{layer}.mlp.down_proj", hidden, inner)
