"""Float operators between a dequantization and a quantization, as quantized operators.

ONNX's QDQ form writes all quantized arithmetic that way. A chain of functions of one tensor, such
as a decomposed GELU, becomes one table. A result that further arithmetic reads is held in 32-bit
fixed point, with a bound on its error. Where that bound grows too large, or an operator has no
integer form, the arithmetic since the last dequantization stays in floats.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ir import (
    FLOAT32,
    INT8,
    INT32,
    Graph,
    IOTensor,
    Node,
    Quantization,
    Rewriter,
    Tensor,
    VectorOp,
)
from ...numerics import piecewise
from ...ops.convert import Convert, tabulate
from ...ops.elementwise import Cast
from ...ops.movement import Reinterpret, Reshape, Transpose, reinterpret
from ...ops.pointwise import Pointwise
from ...ops.product import Linear
from ...ops.rearrange import Pad
from ...ops.vector import compute
from .demand import Demand, Use, demands
from .held import Held
from .normalizations import recognize_normalizations

_MOST_STEPS = 0.75
"""Of error before a quantization. Under one, the rounded results differ by at most a step."""
_UNQUANTIZED_ERROR = 2.0**-12
"""Of an operand of a comparison. An output may be off by that share of its range, up to 16."""
_LONGEST_CHAIN = 64


class _NeedsFloats(Exception):
    """Why an operator cannot stay in integers, as a clause about it."""


class _Findings(NamedTuple):
    """What the attempts so far have learned."""

    in_floats: set[Tensor]
    causes: dict[str, str]


def fuse_quantization(graph: Graph) -> Graph:
    """The host quantizes a float input that is only quantized, and dequantizes a float output that
    the chip holds as integers."""
    if not any(isinstance(node.op, Convert) for node in graph.nodes):
        return graph

    def converted(tensors: tuple[IOTensor, ...]) -> tuple[IOTensor, ...]:
        return tuple(
            replace(x, quantization=x.tensor.quantization or x.quantization) for x in tensors
        )

    if not graph.runtime.is_tflite:
        graph = recognize_normalizations(graph)
    findings, known = _Findings(set(), dict(graph.float_causes)), -1
    while len(findings.in_floats) > known:  # an attempt may find that it began what it cannot end
        known = len(findings.in_floats)
        with np.errstate(all="ignore"):
            fused = _Fuser(graph, findings).run()
    inputs, outputs = converted(fused.inputs), converted(fused.outputs)
    return replace(fused, inputs=inputs, outputs=outputs, float_causes=findings.causes)


def _require_within(error: float, allowed: float) -> None:
    if not error <= allowed:
        size = (
            f"by {error:.2g}, where {allowed:.2g} is allowed" if error < 1e30 else "by any amount"
        )
        raise _NeedsFloats(f"in fixed point its result could be off {size}")


class _Fuser(Rewriter):
    def __init__(self, old: Graph, findings: _Findings) -> None:
        super().__init__(old)
        self.findings, self.demands = findings, demands(old)
        self.producers = {y: node for node in old.nodes for y in node.outputs}
        self.held: dict[Tensor, Held] = {}
        self.applied: dict[Tensor, Held] = {}
        self.floats: dict[Tensor, Tensor] = {}
        self.origins: dict[Tensor, Tensor] = {}
        """For a tensor that is reinterpreted, the first that had its integers."""
        self.extends = not old.runtime.is_tflite
        """Whether to compute in fixed point. TFLite's kernels for quantized operands round
        otherwise than its floats do."""

    def source(self, tensor: Tensor) -> Tensor:
        to = self.demands[tensor].quantization()
        if not to or tensor.dtype != FLOAT32 or any(s.before is tensor for s in self.old.states):
            return tensor
        self.held[tensor] = Held(replace(tensor, dtype=to.dtype, quantization=to))
        return self.held[tensor].tensor

    def value(self, tensor: Tensor) -> Tensor:
        if (x := self.held.get(tensor)) is None:
            return super().value(tensor)
        if tensor not in self.floats:
            self.keep_in_floats(tensor)
            is_table = x.function and x.is_byte
            y = tabulate(self, x.tensor, x.table, None) if is_table else None
            self.floats[tensor] = y or self.add(Convert(), x.tensor)
        return self.floats[tensor]

    def keep_in_floats(self, tensor: Tensor) -> None:
        """In the next attempt, leave in floats all that made this tensor inexact."""
        waiting = [tensor]
        while waiting:
            x = waiting.pop()
            if x in self.held and not self.held[x].is_exact and x not in self.findings.in_floats:
                self.findings.in_floats.add(x)
                waiting += self.producers[x].inputs

    def result(self, tensor: Tensor, name: str) -> Tensor:
        if tensor in self.held and not any(state.after is tensor for state in self.old.states):
            try:
                x = self.operand(tensor)
                _require_within(x.error, _UNQUANTIZED_ERROR * min(x.tensor.magnitude, 16))
                return x.tensor
            except _NeedsFloats as cause:
                self.findings.causes.setdefault(self.producers[tensor].layer, str(cause))
        return self.value(tensor)

    def rewrite(self, node: Node) -> None:
        op, x, y = node.op, node.inputs[0], node.outputs[0]
        if self.extends and not any(self.demands[each].uses for each in node.outputs):
            return
        if isinstance(op, Convert) and x.quantization and not op.quantization:
            self.held[y] = Held(self.value(x))
            return
        try:
            if self.findings.in_floats.isdisjoint(node.outputs) and self.in_integers(node):
                return
        except _NeedsFloats as cause:
            self.findings.causes.setdefault(node.layer, str(cause))
        super().rewrite(node)
        if isinstance(op, Reinterpret):
            self.origins[self.new[y]] = self.origins.get(self.value(x), self.value(x))

    def in_integers(self, node: Node) -> bool:
        """Add the node's integer form, if all the floats that it reads are held as integers."""
        op, x, y = node.op, node.inputs[0], node.outputs[0]
        computed = [each for each in node.inputs if each.dtype == FLOAT32 and not each.is_constant]
        is_float = y.dtype == FLOAT32 and len(node.outputs) == 1
        if not all(each in self.held for each in computed):
            return False
        if not computed:
            if not (self.extends and is_float):
                return False
            if isinstance(op, Cast):
                self.held[y] = Held(reinterpret(self, self.value(x), Quantization(x.dtype)))
                return True
            if not op.selects and not op.wide_quantization(*node.inputs):
                return False
        if isinstance(op, Convert) and op.quantization:
            self.new[y] = self.stored(x, op.quantization, is_asked=True).tensor
        elif is_float and (fused := self.fused(node, computed)):
            self.held[y] = fused
        elif is_float or op.selects:
            return False
        elif self.is_function(node) and self.held[computed[0]].is_byte and self.extends:
            answer = self.composed(node, computed)
            self.new[y] = compute(self, VectorOp.lookup(answer.tensor, answer.table), y.dtype)
        else:
            self.on_integers(node)
        return True

    def on_integers(self, node: Node) -> None:
        """Results that are not floats, or several. Those have no one demand, so they are held wide
        if the operator can."""
        op, operands = node.op, [self.operand(each) for each in node.inputs]
        inputs = [x.tensor for x in operands]
        if len(node.outputs) > 1 and self.extends and (wide := op.wide_quantization(*inputs)):
            op = replace(op, quantization=wide)
        if not all(x.is_exact for x in operands):
            _require_within(op.error(*map(Held.approximation, operands)), _UNQUANTIZED_ERROR)
        for old, y in zip(node.outputs, self.add_all(op, *inputs), strict=True):
            if y.quantization and not old.quantization:
                self.held[old] = Held(y, is_rounded=bool(op.quantization))
            else:
                self.new[old] = y

    def fused(self, node: Node, computed: list[Tensor]) -> Held | None:
        op, demand = node.op, self.demands[node.output]
        if isinstance(op, Reshape | Transpose) and computed:
            x = self.held[computed[0]]
            return x._replace(tensor=self.add(op, x.tensor))
        if self.is_function(node):
            return self.settled(self.composed(node, computed), demand)
        if op.selects:
            return self.selected(node, computed, demand)
        return self.computed(node, demand) if self.extends else None

    def grid(self, wide: Quantization, demand: Demand, *, is_short: bool) -> Quantization:
        """How to store a result that fits in `wide`: as all its readers ask, or else in 32 bits.
        One that `is_short` needs only 16, unless a reader computes or asks for as many."""
        if asked := demand.quantization():
            return self.clipped(asked, demand)
        if wide.dtype == INT32 and wide == Quantization.holding(*wide.extent):
            low, high = np.clip(wide.extent, demand.low, demand.high).tolist()
            wide = Quantization.holding(low, high)
            if is_short and demand.is_coarse:
                wide = Quantization.spanning(max(-low, high))
        return self.clipped(wide, demand)

    def clipped(self, to: Quantization, demand: Demand) -> Quantization:
        return to.clipped(demand.low, demand.high, ties_to_even=self.runtime.ties_to_even)

    def computed(self, node: Node, demand: Demand) -> Held:
        op, operands = node.op, [self.operand(x) for x in node.inputs]
        if isinstance(op, Linear):
            operands[:2] = map(self.for_the_array, operands[:2])
        inputs = [x.tensor for x in operands]
        if not (wide := op.wide_quantization(*inputs)):
            kinds = " and ".join(dict.fromkeys(x.kind for x in operands))
            raise _NeedsFloats(f"it has no integer form for {kinds}")
        is_short = all(x.is_exact and (x.is_byte or x.tensor.is_constant) for x in operands)
        to = self.grid(wide, demand, is_short=is_short and not isinstance(op, Linear))
        op = replace(op, quantization=to)
        error = op.error(*map(Held.approximation, operands))
        if demand.quantization():
            _require_within(error, _MOST_STEPS * to.scale)
            return Held(self.add(op, *inputs))
        _require_within(error, to.magnitude or 1.0)
        has_one_step = all(x.grid.per_tensor for x in inputs[:2])
        whole_sums = isinstance(op, Linear) and has_one_step and to.dtype == INT32
        return Held(self.add(op, *inputs), error=error, is_rounded=not whole_sums)

    def for_the_array(self, x: Held) -> Held:
        """An operand of a product has at most 16 bits. Float weights may be small whole numbers."""
        tensor = x.tensor
        if tensor.is_constant and tensor.dtype == FLOAT32:
            integers = (to := Quantization(INT8)).quantize(tensor.stored)
            is_whole = np.array_equal(integers, tensor.stored)
            return Held(Tensor.constant(tensor.name, integers, to)) if is_whole else x
        if tensor.is_constant or tensor.dtype != INT32:
            return x
        to = Quantization.spanning(tensor.magnitude)
        return Held(self.add(Convert(quantization=to), tensor), error=x.bound, is_rounded=True)

    # Functions of one tensor.

    def is_function(self, node: Node) -> bool:
        """Whether each element of the result depends on one of one tensor, and on scalars."""
        held = [self.held[x] for x in node.inputs if x in self.held]
        if not isinstance(node.op, Pointwise) or not all(
            x in self.held or (x.is_constant and x.size == 1) for x in node.inputs
        ):
            return False
        if len({self.origins.get(x.tensor, x.tensor) for x in held}) != 1:
            return False
        first, length = held[0], sum(x.length for x in held)
        only_clamps = node.op.selects and not first.function
        is_wide = self.extends and not only_clamps and length < _LONGEST_CHAIN
        return first.tensor.shape == node.output.shape and (first.is_byte or is_wide)

    def composed(self, node: Node, computed: list[Tensor]) -> Held:
        operands = [self.held.get(x) or x.values.ravel() for x in node.inputs]
        return self.held[computed[0]].through(node.op, operands)

    def settled(self, x: Held, demand: Demand) -> Held:
        """A function is applied as soon as it is known how to store its values."""
        if demand.quantization() or (self.extends and Use.ARITHMETIC not in demand.uses):
            return self.with_function_applied(x, demand)
        own = x.tensor.grid.unbounded
        if x.is_byte and np.array_equal(own.dequantize(own.quantize(x.table)), x.table):
            return Held(tabulate(self, x.tensor, x.table, own))
        return x

    def with_function_applied(self, x: Held, demand: Demand) -> Held:
        wide = Quantization.holding(*x.extent(demand.low, demand.high))
        to = self.grid(wide, demand, is_short=x.is_byte)
        return self.converted(x, to, is_asked=bool(demand.quantization()))

    def operand(self, old: Tensor) -> Held:
        """Integers that stand for the tensor itself, and not for a function's argument."""
        x = self.held.get(old) or Held(self.value(old))
        if x.function and not self.extends:
            raise _NeedsFloats("it reads a function's result, which is not quantized")
        if x.function and old not in self.applied:
            self.applied[old] = self.with_function_applied(x, self.demands[old])
        return self.applied.get(old, x)

    # Conversions.

    def stored(self, old: Tensor, to: Quantization, *, is_asked: bool) -> Held:
        """On the grid `to`, which the model may ask for."""
        x = self.held.get(old)
        if old.is_constant:
            integers = to.quantize(old.values, ties_to_even=self.runtime.ties_to_even)
            return Held(Tensor.constant(old.name, integers, to))
        if x and not x.function and not x.is_byte and x.tensor.grid.unbounded == to:
            _require_within(x.error, _MOST_STEPS * to.scale if is_asked else np.inf)
            y = x._replace(tensor=reinterpret(self, x.tensor, to))
            return Held(y.tensor) if is_asked else y
        if x and (x.is_byte or self.extends):
            return self.converted(x, to, is_asked=is_asked)
        return Held(self.add(Convert(quantization=to), self.value(old)), is_rounded=not is_asked)

    def converted(self, x: Held, to: Quantization, *, is_asked: bool) -> Held:
        if x.is_byte:
            y, error = tabulate(self, x.tensor, x.table, to), 0.0
        elif x.function:
            tolerance = to.scale / 8 if is_asked else 2.0**-22 * to.magnitude
            program, error = piecewise.fit(x.tensor, x.function, to, tolerance)
            y = reinterpret(self, compute(self, program, to.dtype), to)
            error = max(error - to.scale / 2, 0) + x.passed_error(*to.extent)
        else:
            y, error = self.add(Convert(quantization=to), x.tensor), x.bound
        if is_asked:
            _require_within(error, _MOST_STEPS * to.scale)
            return Held(y)
        return Held(y, error=error, is_rounded=True, smallest=x.least_magnitude)

    def selected(self, node: Node, computed: list[Tensor], demand: Demand) -> Held | None:
        """All that it selects from must be on one grid: their own if they share one."""
        held, op = [self.held[x] for x in computed], node.op
        constants = [x for x in node.inputs if x.is_constant and x.dtype == FLOAT32]
        if len(node.inputs) == len(held) == 1 and not held[0].function and not isinstance(op, Pad):
            return held[0]._replace(tensor=self.add(op, held[0].tensor))  # its bounds still hold
        to = held[0].tensor.grid.unbounded if held else None
        is_asked = all(x.is_exact and not x.function for x in held)
        if not (
            to
            and is_asked
            and all(x.tensor.grid.unbounded == to for x in held)
            and all(
                np.array_equal(to.dequantize(to.quantize(x.stored)), x.stored) for x in constants
            )
            and not (to.dtype == INT32 and held[0].tensor.grid.bounds)
        ):
            if not self.extends and Use.ARITHMETIC in demand.uses:
                return None
            ends = [0, *(end for x in constants for end in x.extent)]
            ends += [end for x in held for end in x.extent(demand.low, demand.high)]
            wide, is_short = (
                Quantization.holding(min(ends), max(ends)),
                all(x.is_byte for x in held),
            )
            is_asked = bool(asked := demand.quantization())
            with_zero = replace(demand, low=min(demand.low, 0), high=max(demand.high, 0))  # padding
            to = asked or self.grid(wide, with_zero, is_short=is_short)
        operands = [
            self.stored(x, to, is_asked=is_asked) if x.dtype == FLOAT32 else Held(self.value(x))
            for x in node.inputs
        ]
        y = self.add(op, *(x.tensor for x in operands))
        return Held(y, error=max(x.error for x in operands), is_rounded=not is_asked)
