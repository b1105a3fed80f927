"""A transformer as the graphs that generate with it. `LanguageProgram` says what each is for."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...ir import FLOAT32, INT32, Graph, IOTensor, State, Tensor, VectorOp, dtype_named
from ...numerics import float_math, integer_math
from ...numerics.groups import GROUP
from ...ops.attention import CACHE_BLOCK, CachedAttention, Rotate
from ...ops.cache import DynamicSlice, DynamicUpdateSlice
from ...ops.elementwise import ADD, MUL
from ...ops.movement import IndexedLoad, concat, cut, reshape
from ...ops.norm import LayerNorm
from ...ops.reduce import ArgMax, ReduceMax, ReduceMin
from ...ops.vector import compute
from ...runtime.chip_builder import ChipBuilder
from ...runtime.mesh import Mesh
from .formats import Bfloat16, Grouped
from .transformer import Block, Linear, Norm, Transformer


@dataclass(frozen=True)
class Decoder:
    """A transformer for `batch` sequences of up to `context` tokens, whose prompts it takes
    `prefill_tokens` at a time. That is a power of two, and at most a block of the cache.

    A layer with a tensor of more than `most_floats` runs in parts, so that it stays in the buffer.
    On a slice, `network` is the share of one `chip` of the `mesh`.
    """

    network: Transformer
    format: Grouped | Bfloat16
    batch: int
    context: int
    prefill_tokens: int
    most_floats: int
    mesh: Mesh
    chip: int

    def prefill(self) -> Graph:
        builder = _DecoderBuilder(self)
        final = builder.through_blocks(self.prefill_tokens)
        builder.updated[builder.final] = reshape(builder, final, builder.final.shape)
        return builder.finished({})

    def choose(self) -> Graph:
        builder = _DecoderBuilder(self)
        builder.begin("final row", "DynamicSlice")
        row = builder.add(DynamicSlice(1), builder.final, builder.input("position"))
        return builder.choosing(reshape(builder, row, row.shape[1:]))

    def score(self) -> Graph:
        builder = _DecoderBuilder(self)
        tokens, batch, width = builder.final.shape
        builder.begin("final rows", "Reshape")
        logits = builder.logits(reshape(builder, builder.final, (tokens * batch, width)))
        return builder.finished(
            {"logits": reshape(builder, logits, (tokens, batch, logits.shape[1]))}
        )

    def decode(self) -> Graph:
        builder = _DecoderBuilder(self)
        return builder.choosing(builder.through_blocks(1))

    @cached_property
    def angles(self) -> Tensor:
        """For each position, the cosines and then the sines of its rotary angles."""
        assert self.network.frequencies is not None
        angles = np.outer(np.arange(self.context), self.network.frequencies)
        return Tensor.constant("angles", np.hstack([np.cos(angles), np.sin(angles)], dtype=FLOAT32))


class _DecoderBuilder(ChipBuilder):
    """Activations have a row for each token of each sequence, with a token's sequences together.

    Every graph has the same states in the same order, and so at the same addresses.
    """

    def __init__(self, decoder: Decoder) -> None:
        super().__init__(decoder.mesh, decoder.chip)
        self.axes = decoder.mesh.axes(decoder.mesh.axis_names)
        self.decoder, self.network, self.format = decoder, decoder.network, decoder.format
        self.inputs: list[Tensor] = []
        self.updated: dict[Tensor, Tensor] = {}
        shape = (decoder.prefill_tokens, decoder.batch, self.network.embeddings.depth)
        self.final = Tensor("final", shape, FLOAT32)
        """The last block's output for the tokens of the latest prefill."""
        self.caches = [self._caches(k, block) for k, block in enumerate(self.network.blocks)]

    def _caches(self, index: int, block: Block) -> list[Tensor]:
        """A block's caches, in the order in which attention takes them."""
        context, size = self.decoder.context, self.network.head_size
        shape = (context + -context % CACHE_BLOCK, self.decoder.batch, len(block.key.rows) // size)
        types = zip(("", " scales"), self.format.cache_types(size), strict=False)
        return [
            Tensor(f"{index}.{name}{part}", (*shape, channels), dtype)
            for part, (channels, dtype) in types
            for name in ("keys", "values")
        ]

    def input(self, name: str, *shape: int) -> Tensor:
        self.inputs.append(Tensor(name, shape, INT32))
        return self.inputs[-1]

    def finished(self, outputs: dict[str, Tensor]) -> Graph:
        kept = (self.final, *(cache for caches in self.caches for cache in caches))
        states = tuple(State(x, self.updated.get(x, x), 0) for x in kept)
        named = (IOTensor.of(y, name) for name, y in outputs.items())
        return self.graph(map(IOTensor.of, self.inputs), named, states=states)

    def through_blocks(self, tokens: int) -> Tensor:
        """The last block's output for so many new tokens, which join the caches."""
        network, batch = self.network, self.decoder.batch
        position, starts = self.input("position"), self.input("starts", batch)
        ids = self.input("tokens", tokens, batch)

        self.begin("embeddings", "Gather")
        x = self.embedded(reshape(self, ids, (ids.size,)))
        offsets = self.constant(np.arange(tokens)[:, None], INT32)
        first = VectorOp(starts, multiplier=-1, offset=position)
        # Padding has no place in its sequence, and takes the nearest.
        places = VectorOp(offsets, bias=first, low=0, high=self.decoder.context - 1)
        places_tensor = reshape(self, compute(self, places, INT32), (ids.size,))
        rotation: list[Tensor] = []
        if network.learned_positions:
            x = self.add(ADD, x, self.format.lookup(self, network.learned_positions, places_tensor))
        else:
            angles = self.add(IndexedLoad(0), self.decoder.angles, places_tensor)
            half = network.head_size // 2
            angles = reshape(self, angles, (tokens, batch, 1, 2 * half))
            rotation = [cut(self, angles, {3: range(at, at + half)}) for at in (0, half)]

        for index, block in enumerate(network.blocks):
            x = self.attention(index, block, x, position, starts, rotation)
            x = self.feed_forward(index, block, x)
        return x

    def embedded(self, ids: Tensor) -> Tensor:
        """On a slice, one chip has each token's row, and the others add zeros to it."""
        table = self.network.embeddings
        if table.window:
            own = VectorOp(ids, bias=-table.window[0].start)
            nearest = compute(self, replace(own, low=0, high=table.shape[0] - 1), INT32)
            is_own = compute(self, integer_math.equal(own, nearest), INT32)
            rows = self.format.lookup(self, table, nearest)
            kept = float_math.select(reshape(self, is_own, (ids.size, 1)), rows, 0.0)
            x = self.all_reduce(compute(self, kept, FLOAT32), self.axes)
        else:
            x = self.format.lookup(self, table, ids)
        return x if table.emphasis is None else self.add(MUL, x, self.constant(1 / table.emphasis))

    def normalized(self, layer: str, x: Tensor, norm: Norm) -> Sequence[Tensor]:
        """As an operand for products."""
        self.begin(layer, "RMSNorm" if norm.bias is None else "LayerNorm")
        terms = [self.constant(term) for term in (norm.gain, norm.bias) if term is not None]
        op = LayerNorm((1,), norm.epsilon, centres=norm.bias is not None, exact=False)
        return self.format.operand(self, self.add(op, x, *terms))

    def linear(self, x: Sequence[Tensor], layer: Linear, element: np.dtype = FLOAT32) -> Tensor:
        y = self.format.product(self, x, layer.matrix, layer.rows, element)
        if layer.bias is None:
            return y
        return compute(self, float_math.add(y, self.constant(layer.bias)), element)

    def residual(self, x: Tensor, operand: Sequence[Tensor], layer: Linear) -> Tensor:
        """The stream keeps float32. A branch needs less, and then both fit in the buffer."""
        branch = self.linear(operand, layer, FLOAT32 if self.axes else dtype_named("bfloat16"))
        if self.axes:
            self.begin(f"{self.layer}.all_reduce", "ALL_REDUCE")
            branch = self.all_reduce(branch, self.axes)
        return compute(self, float_math.add(x, branch), FLOAT32)

    def joined(self, parts: Iterable[Tensor]) -> Sequence[Tensor]:
        """One operand from its columns' parts. Each is narrowed as soon as it has whole groups."""
        operands, waiting = list[Sequence[Tensor]](), list[Tensor]()
        for part in parts:
            waiting.append(part)
            if sum(x.shape[1] for x in waiting) % self.format.group == 0:
                operands.append(self.format.operand(self, concat(self, waiting, 1)))
                waiting = []
        operands += [self.format.operand(self, concat(self, waiting, 1))] if waiting else []
        return [concat(self, each, 1) for each in zip(*operands, strict=True)]

    def attention(
        self,
        index: int,
        block: Block,
        x: Tensor,
        position: Tensor,
        starts: Tensor,
        rotation: Sequence[Tensor],
    ) -> Tensor:
        operand = self.normalized(f"{index}.attention norm", x, block.attention_norm)
        rows, batch, size = x.shape[0], self.decoder.batch, self.network.head_size

        def heads(layer: Linear, *rotation: Tensor) -> Tensor:
            shape = (rows // batch, batch, len(layer.rows) // size, size)
            y = reshape(self, self.linear(operand, layer), shape)
            return self.add(Rotate(), y, *rotation) if rotation else y

        caches = self.caches[index]
        for first, (name, layer) in enumerate((("keys", block.key), ("values", block.value))):
            self.begin(f"{index}.{name}", "MatMul")
            new = self.format.cached(self, heads(layer, *() if first else rotation))
            for cache, appended in zip(caches[first::2], new, strict=True):
                self.updated[cache] = self.add(DynamicUpdateSlice(), cache, position, appended)

        starts_of = [0, *itertools.accumulate(count * size for count in block.sharing)]

        def mixed(part: range) -> Tensor:
            self.begin(f"{index}.queries", "MatMul")
            layer = block.query.part(range(starts_of[part.start], starts_of[part.stop]))
            queries = heads(layer, *rotation)
            self.begin(f"{index}.attention", "Attention")
            filled = (self.updated[cache] for cache in caches)
            y = self.add(
                CachedAttention(block.score_scale, part), queries, position, starts, *filled
            )
            return reshape(self, y, (rows, len(layer.rows)))

        parts = []
        for count, alike in itertools.groupby(range(len(block.sharing)), block.sharing.__getitem__):
            first, *others = alike
            cached = range(first, first + 1 + len(others))
            parts += self.parts(cached, rows * count * max(size, CACHE_BLOCK))
        operand_of_output = self.joined(map(mixed, parts))
        self.begin(f"{index}.attention output", "MatMul")
        return self.residual(x, operand_of_output, block.output)

    def feed_forward(self, index: int, block: Block, x: Tensor) -> Tensor:
        operand = self.normalized(f"{index}.feed-forward norm", x, block.feed_forward_norm)

        def activated(groups: range) -> Tensor:
            columns = range(groups.start * GROUP, groups.stop * GROUP)
            y = self.linear(operand, (block.gate or block.up).part(columns))
            factors = [self.linear(operand, block.up.part(columns))] if block.gate else []
            y = self.add(self.network.activation, y)
            return self.add(MUL, y, *factors) if factors else y

        self.begin(f"{index}.up", "MatMul")
        parts = self.parts(range(-(-len(block.up.rows) // GROUP)), x.shape[0] * GROUP)
        operand_of_down = self.joined(map(activated, parts))
        self.begin(f"{index}.down", "MatMul")
        return self.residual(x, operand_of_down, block.down)

    def parts(self, items: range, floats_of_each: int) -> list[range]:
        """Some heads or groups of columns, in parts that are computed in turn."""
        step = max(self.decoder.most_floats // floats_of_each, 1)
        return [items[at : at + step] for at in range(0, len(items), step)]

    def logits(self, x: Tensor) -> Tensor:
        operand, head = self.normalized("final norm", x, self.network.final_norm), self.network.head
        self.begin("logits", "MatMul")
        return self.linear(operand, Linear(head, range(head.shape[0])))

    def choosing(self, x: Tensor) -> Graph:
        """The graph that ends in each sequence's logits, and its likeliest token."""
        logits = self.logits(x)
        self.begin("token", "ArgMax")
        token = self.add(ArgMax(1), logits)
        if window := self.network.head.window:
            token = self.best_of_all_chips(logits, token, window[0].start)
        return self.finished({"token": reshape(self, token, x.shape[:1]), "logits": logits})

    def best_of_all_chips(self, logits: Tensor, best: Tensor, first_token: int) -> Tensor:
        """Each chip offers its `best` token, with that one's score. The first of equals wins."""
        token = compute(
            self, float_math.add(float_math.from_integer(best), float(first_token)), FLOAT32
        )
        offer = self.flat(concat(self, [self.add(ReduceMax((1,)), logits), token], 0))
        offers = self.all_gather(offer, [offer.size] * self.mesh.size, self.axes)
        offers = reshape(self, offers, (self.mesh.size, 2, best.size))
        scores, tokens = (cut(self, offers, {1: range(k, k + 1)}) for k in (0, 1))
        beaten = float_math.less(scores, self.add(ReduceMax((0,)), scores), math.inf)
        least = self.add(ReduceMin((0,)), compute(self, float_math.add(beaten, tokens), FLOAT32))
        return compute(self, float_math.to_integer(least), INT32)
