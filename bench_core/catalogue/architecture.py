"""The shape of a decoder-only transformer, as far as it decides the FLOPs."""

from dataclasses import MISSING, asdict, dataclass, fields
from typing import Any

_LARGEST = 10**9


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The dimensions of a model.

    A zero stands for the usual value, which `__post_init__` fills in, so equal shapes compare equal.
    """

    layers: int
    width: int
    heads: int
    mlp_dim: int
    vocab: int
    kv_heads: int = 0
    head_dim: int = 0  # with latent attention: the part of a query or key head without rotary position
    gated: bool = True  # three MLP matrices, not two
    tied: bool = False  # the output head is the input embedding
    experts: int = 1
    experts_per_token: int = 1
    expert_dim: int = 0
    shared_experts: int = 0
    dense_layers: int = 0  # layers of a mixture of experts that have a plain MLP
    kv_rank: int = 0  # above zero for multi-head latent attention
    q_rank: int = 0
    rope_dim: int = 0
    v_head_dim: int = 0
    mtp_layers: int = 0  # multi-token prediction

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            least = 1 if field.default is MISSING or field.name in ("experts", "experts_per_token") else 0
            if field.type is bool and not isinstance(value, bool):
                raise ValueError(f"{field.name} must be true or false, not {value!r}")
            if field.type is int and not (type(value) is int and least <= value <= _LARGEST):
                raise ValueError(f"{field.name} must be a whole number from {least} to {_LARGEST:,}, not {value!r}")
        if self.experts_per_token > self.experts:
            raise ValueError(f"experts_per_token ({self.experts_per_token}) is more than experts ({self.experts})")
        if self.dense_layers > self.layers:
            raise ValueError(f"dense_layers ({self.dense_layers}) is more than layers ({self.layers})")
        head_dim = self.head_dim or max(1, self.width // self.heads)
        usual = {
            "kv_heads": self.kv_heads or self.heads,
            "head_dim": head_dim,
            "v_head_dim": self.v_head_dim or head_dim,
            "expert_dim": self.expert_dim or self.mlp_dim,
        }
        if self.experts == 1:
            usual |= {"expert_dim": 0, "shared_experts": 0, "dense_layers": 0}
        elif not self.dense_layers:
            usual["mlp_dim"] = usual["expert_dim"]  # no layer has a plain MLP
        for name, value in usual.items():
            object.__setattr__(self, name, value)

    def differences(self, other: "Architecture") -> dict[str, tuple[Any, Any]]:
        """The dimensions that differ, each with this value and the other's."""
        theirs = asdict(other)
        return {name: (value, theirs[name]) for name, value in asdict(self).items() if value != theirs[name]}


DIMENSIONS = frozenset(field.name for field in fields(Architecture))
REQUIRED_DIMENSIONS = tuple(field.name for field in fields(Architecture) if field.default is MISSING)
