"""What all families of decoder-only transformers are made of."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...ir import FLOAT32, Operator
from ...ops.elementwise import Clip
from ...ops.gates import TabulatedGelu, TabulatedGeluByTanh, TabulatedSilu
from .checkpoint import Checkpoint

_ACTIVATIONS: dict[str, Operator] = {
    **dict.fromkeys(("silu", "swish"), TabulatedSilu()),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), TabulatedGeluByTanh()),
    "gelu": TabulatedGelu(),
    "relu": Clip(0.0),
}


@dataclass(frozen=True, eq=False)
class Matrix:
    """A checkpoint's weights, with a row for each output. It may store them `transposed`.

    They are read times their `emphasis`, a power of two for each column. A chip's shard has only
    the rows and the columns in `window`.
    """

    checkpoint: Checkpoint
    name: str
    rows: int
    depth: int
    transposed: bool = False
    emphasis: np.ndarray | None = None
    window: tuple[range, range] | None = None

    def __post_init__(self) -> None:
        self.checkpoint.require(self.name, self.stored_shape)

    @property
    def stored_shape(self) -> tuple[int, int]:
        return (self.depth, self.rows) if self.transposed else (self.rows, self.depth)

    def read(self) -> np.ndarray:
        values = self.checkpoint.tensor(self.name, self.stored_shape)
        values = values.T if self.transposed else values
        if self.window:
            rows, columns = self.window
            values = values[rows.start : rows.stop, columns.start : columns.stop]
        return values if self.emphasis is None else values * self.emphasis

    @property
    def shape(self) -> tuple[int, int]:
        """Of what `read` gives."""
        return (
            (len(self.window[0]), len(self.window[1])) if self.window else (self.rows, self.depth)
        )

    def as_stored(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `read`."""
        values = values if self.emphasis is None else values / self.emphasis
        return values.T if self.transposed else values


class Linear(NamedTuple):
    """Some `rows` of a matrix as a layer, with a bias for each or none."""

    matrix: Matrix
    rows: range
    bias: np.ndarray | None = None

    @classmethod
    def read(
        cls, source: Checkpoint, name: str, shape: tuple[int, int], *, has_bias: bool, **how: Any
    ) -> "Linear":
        bias = vector(source, f"{name}.bias", shape[0]) if has_bias else None
        return cls(Matrix(source, f"{name}.weight", *shape, **how), range(shape[0]), bias)

    def part(self, outputs: range) -> "Linear":
        picked = slice(outputs.start, outputs.stop)
        return Linear(
            self.matrix, self.rows[picked], None if self.bias is None else self.bias[picked]
        )


class Norm(NamedTuple):
    """Layer normalization or, with no bias, RMS normalization."""

    gain: np.ndarray
    epsilon: float
    bias: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class Block:
    """Attention, and then a feed-forward layer: `down(activation(up(x)))`, or with a gate
    `down(activation(gate(x)) · up(x))`. Each reads a normalized x, and adds its result to x.

    `sharing` has, for each head of keys and values, the number of query heads that use it.
    """

    attention_norm: Norm
    query: Linear
    key: Linear
    value: Linear
    sharing: tuple[int, ...]
    score_scale: float
    output: Linear
    feed_forward_norm: Norm
    gate: Linear | None = None
    up: Linear
    down: Linear


@dataclass(frozen=True, kw_only=True)
class Transformer:
    """Positions are either learned, as a table that is added to the tokens' embeddings, or rotary,
    with these `frequencies` in radians per position."""

    embeddings: Matrix
    learned_positions: Matrix | None = None
    frequencies: np.ndarray | None = None
    blocks: tuple[Block, ...]
    head_size: int
    activation: Operator
    final_norm: Norm
    head: Matrix
    longest_context: int

    def balanced(self) -> "Transformer":
        """The same network, with half of the final norm's outlying gains moved into the head.

        GPT-2 has channels there that are a hundred times the others. They would take all the bits
        of their group of activations, and magnify the rounding of their weights.
        """
        gain, epsilon, bias = self.final_norm
        ratios = (np.abs(gain) / (np.median(np.abs(gain)) or np.inf)).clip(1, 256)
        emphasis = np.exp2(np.rint(np.log2(ratios) / 2)).astype(FLOAT32)
        if emphasis.max() == 1:
            return self
        head = replace(self.head, emphasis=emphasis)
        norm = Norm(gain / emphasis, epsilon, None if bias is None else bias / emphasis)
        embeddings = head if self.embeddings is self.head else self.embeddings
        return replace(self, embeddings=embeddings, final_norm=norm, head=head)


def vector(checkpoint: Checkpoint, name: str, size: int) -> np.ndarray:
    return checkpoint.tensor(name, (size,)).astype(FLOAT32)


def activation(checkpoint: Checkpoint, key: str, default: str) -> Operator:
    if (name := checkpoint.setting(key, str, default)) not in _ACTIVATIONS:
        raise checkpoint.refusal(f"the activation {name!r}")
    return _ACTIVATIONS[name]


def output_matrix(checkpoint: Checkpoint, embeddings: Matrix, *, tied_by_default: bool) -> Matrix:
    if checkpoint.setting("tie_word_embeddings", bool, tied_by_default):
        return embeddings
    return Matrix(checkpoint, "lm_head.weight", embeddings.rows, embeddings.depth)
