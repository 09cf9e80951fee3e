"""The shape of a decoder, whatever file described it. No torch here."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta

from fireside.model.cache_spec import AttentionSpec, CacheSpec
from fireside.options import Factor

if TYPE_CHECKING:
    from fireside.kernels.interface import Activation

ROPE_KINDS = ("default", "linear", "dynamic", "llama3", "yarn", "longrope")
ROUTER = "mlp.gate"


class Rope(msgspec.Struct, frozen=True, kw_only=True):
    """The fields are named as in a config's `rope_parameters`, and those after `truncate` are ours."""

    rope_type: str = "default"
    rope_theta: Annotated[float, Meta(gt=1, le=1e30)] = 10_000.0
    partial_rotary_factor: Annotated[float, Meta(gt=0, le=1)] = 1.0
    factor: Factor = 1.0
    original_max_position_embeddings: Annotated[int, Meta(ge=2, le=2**31)] = 2048
    attention_factor: Factor | None = None
    low_freq_factor: Factor = 1.0
    high_freq_factor: Factor = 4.0
    beta_fast: Factor = 32.0
    beta_slow: Factor = 1.0
    mscale: Annotated[float, Meta(ge=0, le=1e6)] = 0.0
    mscale_all_dim: Annotated[float, Meta(ge=0, le=1e6)] = 0.0
    short_factor: tuple[Factor, ...] = ()
    long_factor: tuple[Factor, ...] = ()
    truncate: bool = True
    divisors: tuple[Factor, ...] = ()  # of each frequency; how GGUF stores Llama 3's scaling
    compression: Factor = 1.0  # of the positions, on top of any scaling

    def rotated_size(self, head_size: int) -> int:
        return int(head_size * self.partial_rotary_factor)


@dataclass(frozen=True)
class Experts:
    """A mixture of small MLPs in place of one, of which a router chooses a few for each token."""

    count: int
    chosen: int
    inner_size: int
    renormalize: bool  # the weights of the chosen add up to 1
    layers: frozenset[int]


@dataclass(frozen=True)
class ModelConfig:
    """The defaults describe a Llama."""

    layers: int
    hidden_size: int
    inner_size: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    trained_context: int

    family: str = "llama"
    tied_head: bool = False
    norm_epsilon: float = 1e-5
    activation: "Activation" = "silu"
    rope: Rope = field(default_factory=Rope)

    window: int | None = None
    sliding_layers: frozenset[int] = frozenset()  # those that see only the window
    sliding_rope: Rope | None = None  # for the sliding layers, where they have their own

    head_norms: bool = False  # queries and keys are normalised
    branch_norms: bool = False  # what attention and the MLP give is normalised before it is added
    norm_offset: float = 0.0  # added to every stored norm weight
    fused_on_disk: bool = False  # q, k and v are stored as one matrix, as are gate and up
    embedding_scale: float = 1.0
    score_scale: float | None = None  # None is 1 / sqrt(head_size)
    score_cap: float | None = None
    logit_cap: float | None = None
    experts: Experts | None = field(default=None, repr=False)

    @property
    def cache_specs(self) -> tuple[CacheSpec, ...]:
        windows = (self.window if layer in self.sliding_layers else None for layer in range(self.layers))
        return tuple(AttentionSpec(self.kv_heads, self.head_size, window) for window in windows)

    def experts_of(self, layer: int) -> Experts | None:
        return self.experts if self.experts and layer in self.experts.layers else None

    def rope_of(self, layer: int) -> Rope:
        return self.sliding_rope if self.sliding_rope and layer in self.sliding_layers else self.rope

    def layer_shapes(self, layer: int) -> dict[str, tuple[int, int]]:
        """The outputs and inputs of a layer's matrices, by their names in transformers."""
        hidden, inner = self.hidden_size, self.inner_size
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        if self.fused_on_disk:
            shared_inputs = {"self_attn.qkv_proj": queries + 2 * keys, "mlp.gate_up_proj": 2 * inner}
        else:
            shared_inputs = {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys}
            shared_inputs |= {"mlp.gate_proj": inner, "mlp.up_proj": inner}
        shapes = {name: (outputs, hidden) for name, outputs in shared_inputs.items()}
        shapes |= {"self_attn.o_proj": (hidden, queries), "mlp.down_proj": (hidden, inner)}
        if not (experts := self.experts_of(layer)):
            return shapes
        inner = experts.inner_size
        expert = {"gate_proj": (inner, hidden), "up_proj": (inner, hidden), "down_proj": (hidden, inner)}
        mlps = {f"mlp.experts.{index}.{name}": expert[name] for index in range(experts.count) for name in expert}
        attention = {name: shape for name, shape in shapes.items() if name.startswith("self_attn")}
        return attention | {ROUTER: (experts.count, hidden)} | mlps

    def activation_widths(self, split_gate: bool, low_rank: int) -> tuple[dict[str, int], dict[str, int]]:
        """The fields of a `Scratch` that are 32 bits wide, and those that are as wide as the kernels choose."""
        experts = self.experts or Experts(0, 0, 0, False, frozenset())
        wide = {
            "hidden": self.hidden_size,
            "branch": self.hidden_size if self.branch_norms else 0,
            "expert_scores": experts.count,
            "expert_choices": experts.chosen,
            "expert_weights": experts.chosen,
            "expert_outputs": experts.chosen * self.hidden_size,
        }
        narrow = {
            "qkv": (self.heads + 2 * self.kv_heads) * self.head_size,
            "attended": self.heads * self.head_size,
            "gate_up": 2 * self.inner_size if split_gate else 0,
            "inner": self.inner_size,
            "low_rank": low_rank,
            "expert_inner": experts.chosen * experts.inner_size,
        }
        return wide, narrow

    @property
    def parameters(self) -> int:
        """Those of the matrices and the embedding; norms and biases are too few to matter."""
        shapes = (shape for layer in range(self.layers) for shape in self.layer_shapes(layer).values())
        in_layers = sum(outputs * inputs for outputs, inputs in shapes)
        return in_layers + self.vocabulary * self.hidden_size * (1 if self.tied_head else 2)
