"""Float operators between a dequantization and a quantization, as quantized operators.

ONNX's QDQ form writes all quantized arithmetic that way. A chain of functions of one 8-bit tensor,
such as a decomposed GELU, becomes one table. What is left over stays in floats.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ir import FLOAT32, INT32, Graph, IOTensor, Node, Quantization, Rewriter, Tensor
from ...numerics.onnxruntime import byte_values
from ...ops.convert import Convert, tabulate
from ...ops.movement import Reinterpret, Reshape, Transpose, reinterpret
from ...ops.pointwise import Pointwise
from ...ops.rearrange import Pad
from .demand import Demand, demands


class _Integers(NamedTuple):
    """How the chip holds a float tensor of the model. With a `table`, the floats are a function of
    these 8-bit integers that has not been applied yet."""

    tensor: Tensor
    table: np.ndarray | None = None

    @property
    def reals(self) -> np.ndarray:
        return byte_values(self.tensor) if self.table is None else self.table


def fuse_quantization(graph: Graph) -> Graph:
    """The host quantizes a float input that is only quantized, and dequantizes a float output that
    the chip holds as integers."""
    if not any(isinstance(node.op, Convert) for node in graph.nodes):
        return graph

    def converted(tensors: tuple[IOTensor, ...]) -> tuple[IOTensor, ...]:
        return tuple(
            replace(x, quantization=x.tensor.quantization or x.quantization) for x in tensors
        )

    with np.errstate(all="ignore"):
        fused = _Fuser(graph).run()
    return replace(fused, inputs=converted(fused.inputs), outputs=converted(fused.outputs))


class _Fuser(Rewriter):
    def __init__(self, old: Graph) -> None:
        super().__init__(old)
        self.demands = demands(old)
        self.held: dict[Tensor, _Integers] = {}
        self.floats: dict[Tensor, Tensor] = {}
        self.origins: dict[Tensor, Tensor] = {}
        """For a tensor that is reinterpreted, the first that had its integers."""

    def source(self, tensor: Tensor) -> Tensor:
        to = self.demands[tensor].quantization()
        if not to or tensor.dtype != FLOAT32 or any(s.before is tensor for s in self.old.states):
            return tensor
        self.held[tensor] = _Integers(replace(tensor, dtype=to.dtype, quantization=to))
        return self.held[tensor].tensor

    def value(self, tensor: Tensor) -> Tensor:
        if (x := self.held.get(tensor)) is None:
            return super().value(tensor)
        if tensor not in self.floats:
            plain = x.table is None
            y = self.add(Convert(), x.tensor) if plain else tabulate(self, x.tensor, x.reals, None)
            self.floats[tensor] = y
        return self.floats[tensor]

    def result(self, tensor: Tensor, name: str) -> Tensor:
        x = self.held.get(tensor)
        is_state = any(state.after is tensor for state in self.old.states)
        return x.tensor if x and x.table is None and not is_state else self.value(tensor)

    def rewrite(self, node: Node) -> None:
        op, x, y = node.op, node.inputs[0], node.outputs[0]
        computed = [each for each in node.inputs if each.dtype == FLOAT32 and not each.is_constant]
        if isinstance(op, Convert) and x.quantization and not op.quantization:
            self.held[y] = _Integers(self.value(x))
        elif not computed or not all(each in self.held for each in computed):
            super().rewrite(node)
            if isinstance(op, Reinterpret):
                self.origins[self.new[y]] = self.origins.get(self.value(x), self.value(x))
        elif isinstance(op, Convert) and op.quantization:
            self.new[y] = self.quantized(x, op.quantization)
        elif (
            y.dtype == FLOAT32 and len(node.outputs) == 1 and (fused := self.fused(node, computed))
        ):
            self.held[y] = fused
        elif not op.selects and (inputs := self.integer_inputs(node)):
            self.on_integers(node, inputs)
        else:
            super().rewrite(node)

    def on_integers(self, node: Node, inputs: list[Tensor]) -> None:
        """Several results have no one demand, so they are held wide if the operator can."""
        op, several = node.op, len(node.outputs) > 1 and not self.runtime.is_tflite
        if several and (wide := op.wide_quantization(*inputs)):
            op = replace(op, quantization=wide)
        for old, y in zip(node.outputs, self.add_all(op, *inputs), strict=True):
            if y.quantization and not old.quantization:
                self.held[old] = _Integers(y)
            else:
                self.new[old] = y

    def quantized(self, old: Tensor, to: Quantization) -> Tensor:
        x = self.held.get(old)
        if old.is_constant:  # it must stay one, to be a pad's value
            integers = to.quantize(old.values, ties_to_even=self.runtime.ties_to_even)
            return Tensor.constant(old.name, integers, to)
        if x and x.tensor.dtype.itemsize == 1:
            return tabulate(self, x.tensor, x.reals, to)
        if x and x.tensor.grid.unbounded == to:
            return reinterpret(self, x.tensor, to)
        through_floats = not x or self.runtime.is_tflite
        return self.add(Convert(quantization=to), self.value(old) if through_floats else x.tensor)

    def integer_inputs(self, node: Node) -> list[Tensor] | None:
        held = [self.held.get(x) or _Integers(self.value(x)) for x in node.inputs]
        return [x.tensor for x in held] if all(x.table is None for x in held) else None

    def clipped(self, to: Quantization, demand: Demand) -> Quantization:
        return to.clipped(demand.low, demand.high, ties_to_even=self.runtime.ties_to_even)

    def fused(self, node: Node, computed: list[Tensor]) -> _Integers | None:
        op, x, demand = node.op, self.held[computed[0]], self.demands[node.output]
        if isinstance(op, Reshape | Transpose):
            return _Integers(self.add(op, x.tensor), x.table)
        if isinstance(op, Pointwise) and self.has_one_byte(node):
            operands = (
                self.held[y].reals if y in self.held else y.values.ravel() for y in node.inputs
            )
            return self.tabulated(x.tensor, op.evaluate(*operands).astype(FLOAT32), demand)
        if op.selects:
            return self.selected(node, computed, demand)
        # TFLite's kernels for quantized operands round otherwise than its floats do.
        inputs = None if self.runtime.is_tflite else self.integer_inputs(node)
        if not inputs or not (wide := op.wide_quantization(*inputs)):
            return None
        to = demand.quantization(wide) or (wide if wide.dtype == INT32 else None)  # whole sums
        return (
            _Integers(self.add(replace(op, quantization=self.clipped(to, demand)), *inputs))
            if to
            else None
        )

    def has_one_byte(self, node: Node) -> bool:
        """Whether each element of the result depends on one byte of one tensor, and on scalars."""
        if not all(x in self.held or (x.is_constant and x.size == 1) for x in node.inputs):
            return False
        held = [self.held[x].tensor for x in node.inputs if x in self.held]
        one = len({self.origins.get(x, x) for x in held}) == 1
        return one and held[0].dtype.itemsize == 1 and held[0].shape == node.output.shape

    def tabulated(self, x: Tensor, table: np.ndarray, demand: Demand) -> _Integers:
        """The table is applied as soon as it is known how to store its values."""
        largest = float(np.abs(table[np.isfinite(table)]).max(initial=0))
        wide = None if self.runtime.is_tflite else Quantization.spanning(largest)
        if to := demand.quantization(wide):
            return _Integers(tabulate(self, x, table, self.clipped(to, demand)))
        own = x.grid.unbounded
        if np.array_equal(own.dequantize(own.quantize(table)), table):
            return _Integers(tabulate(self, x, table, own))
        return _Integers(x, table)

    def selected(self, node: Node, computed: list[Tensor], demand: Demand) -> _Integers | None:
        """All that it selects from must be on one grid: their own if they share one."""
        held = [self.held[x] for x in computed]
        constants = [x for x in node.inputs if x.is_constant and x.dtype == FLOAT32]
        to: Quantization | None = held[0].tensor.grid.unbounded
        if not all(x.table is None and x.tensor.grid.unbounded == to for x in held) or not all(
            np.array_equal(to.dequantize(to.quantize(x.stored)), x.stored) for x in constants
        ):
            sizes = [np.abs(x.stored).max() for x in constants]
            sizes += [
                x.tensor.grid.largest if x.table is None else np.abs(x.table).max() for x in held
            ]
            to = demand.quantization(Quantization.spanning(min(float(max(sizes)), 1e30)))
        elif len(node.inputs) == 1 and not isinstance(node.op, Pad):  # so its bounds still hold
            return _Integers(self.add(node.op, held[0].tensor))
        if to is None:
            return None
        inputs = (
            self.quantized(x, to) if x.dtype == FLOAT32 else self.value(x) for x in node.inputs
        )
        return _Integers(self.add(node.op, *inputs))
