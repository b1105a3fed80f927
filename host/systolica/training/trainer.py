"""Training a multilayer perceptron on a slice. The host only distributes the examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from systolica_hdl.config import ConfigSource, load_config
from systolica_hdl.errors import SystolicaError, require_extra, unknown
from systolica_hdl.isa import Segment
from systolica_sim.backends import open_slice

from ..compiler import compile_graph
from ..compiler.graph.collectives import ChipBuilder
from ..files.inputs import read_array
from ..files.outputs import Outputs, PathSource
from ..runtime.mesh import Mesh, SliceSource
from ..runtime.slice_program import JoinedChips, SliceProgram
from .backpropagation import ACTIVATIONS, LOSSES, step_graph


@dataclass(frozen=True, kw_only=True)
class TrainingStep:
    """A batch's mean loss and gradients before the update. The golden model counts no cycles."""

    loss: float
    gradients: dict[str, np.ndarray]
    cycles: int | None


@np.errstate(over="ignore")
def _finite_in_float32(values: np.ndarray) -> bool:
    return bool(np.isfinite(values.astype(np.float32)).all())


class Trainer:
    """A perceptron with layers of these `sizes`, from the input on. Use it in a `with` block.

    Each chip takes its share of a `batch`, and keeps float32 weights in its memory from step to
    step; products round them to bfloat16. `activation` is `relu`, `tanh` or `sigmoid`. `loss` is
    `cross_entropy`, for classes by number, or `squared_error`, which is half the sum of squares.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        config: ConfigSource = "v5e-mini",
        *,
        slice: SliceSource = "2x2",
        batch: int = 64,
        activation: str = "relu",
        loss: str = "cross_entropy",
        seed: int = 0,
        backend: str | None = None,
    ) -> None:
        mesh, target = Mesh.of(slice), load_config(config, links=True)
        for what, name, known in ("activation", activation, ACTIVATIONS), ("loss", loss, LOSSES):
            if name not in known:
                raise unknown(what, name, known)
        if len(sizes) < 2 or min(sizes) < 1:
            raise SystolicaError(f"a network needs two or more positive sizes, not {list(sizes)}")
        if batch < mesh.size:
            raise SystolicaError(f"{mesh.size} chips need a batch of at least {mesh.size}")
        self.sizes, self.batch, self.activation = tuple(map(int, sizes)), batch, activation
        shares = mesh.shards(batch, mesh.axes(mesh.axis_names))
        graphs = (
            step_graph(ChipBuilder(mesh, chip), self.sizes, len(share), activation, loss)
            for chip, share in enumerate(shares)
        )
        starts = [{"inputs": [*[(share.start, 0)] * 3, (0, 0)]} for share in shares]
        chips = [compile_graph(graph, target) for graph in graphs]
        self.program = SliceProgram.of(chips, mesh.topology, starts)
        self._divergence: str | None = None
        self._random = np.random.default_rng(seed)
        self._device = JoinedChips(self.program, open_slice(target, mesh.topology, backend))
        self._device.load(self.program.image)
        self.backend = self._device.name
        gain = 2 if activation == "relu" else 1
        for state in self.program.states[::2]:
            values = self._random.normal(0, np.sqrt(gain / state.shape[0]), state.shape)
            self._device.write(Segment.WORK, values.astype("<f4").tobytes(), state.offset)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """`weights0`, of shape (inputs, outputs), `bias0`, and so on."""
        work = self._device.read(Segment.WORK)
        return {state.name: state.read(work) for state in self.program.states}

    def step(self, x: np.ndarray, targets: np.ndarray, rate: float) -> TrainingStep:
        """Learn from one batch, or from fewer examples.

        If the loss or a parameter is then not finite, this raises SystolicaError, and so does
        every later `step` or `save`.
        """
        self._require_no_divergence()
        if not _finite_in_float32(np.asarray(rate)):
            raise SystolicaError(
                f"the learning rate {rate} is not a finite float32; use a lower rate, such as 0.1"
            )
        x, targets = self._validated(x, targets)
        if len(x) > self.batch:
            raise SystolicaError(f"a step takes up to {self.batch} examples, not {len(x)}")
        data = bytearray(self.program.image.input_bytes)
        given = x, targets, np.ones((len(x), 1)), np.array([rate])
        for binding, values in zip(self.program.inputs, given, strict=True):
            binding.read(data)[: len(values)] = values
        self._device.write(Segment.INPUT, bytes(data))
        measurement, output = self._device.run(), self._device.read(Segment.OUTPUT)
        loss, *gradients = self.program.outputs
        step = TrainingStep(
            loss=loss.read(output).item(),
            gradients={each.name: each.read(output) for each in gradients},
            cycles=measurement.counters.cycles if measurement else None,
        )
        for name, values in {"the loss": np.array(step.loss), **self.parameters}.items():
            if not np.isfinite(values).all():
                self._divergence = f"{name} is no longer finite at a learning rate of {rate:g}"
                break
        self._require_no_divergence()
        return step

    def _require_no_divergence(self) -> None:
        if self._divergence:
            raise SystolicaError(
                f"training diverged: {self._divergence}; start again with a lower rate (--rate), "
                "or scale the examples down"
            )

    def epoch(self, x: np.ndarray, targets: np.ndarray, rate: float) -> Iterator[TrainingStep]:
        """Train on all the examples once, in a new random order, and yield each step."""
        x, targets = self._validated(x, targets)
        order = self._random.permutation(len(x))
        for chosen in np.split(order, range(self.batch, len(x), self.batch)):
            yield self.step(x[chosen], targets[chosen], rate)

    def _validated(self, x: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        arrays = read_array(x), read_array(targets)
        if not all(a.ndim and len(a) == len(arrays[0]) > 0 for a in arrays):
            raise SystolicaError(f"inputs of shape {np.shape(x)} and targets of shape "
                f"{np.shape(targets)} do not count the same examples")  # fmt: skip
        x, targets = (array.reshape(len(array), -1) for array in arrays)
        for array, binding in zip((x, targets), self.program.inputs, strict=False):
            if array.shape[1] != binding.shape[1]:
                raise SystolicaError(
                    f"an example has {array.shape[1]} {binding.name}, and the network takes "
                    f"{binding.shape[1]}"
                )
            if array.dtype.kind not in "biuf" or not _finite_in_float32(array):
                raise SystolicaError(
                    f"{binding.name} must be finite numbers within float32's range"
                )
        classes = self.sizes[-1]
        if self.program.inputs[1].dtype == "int32" and not np.isin(targets, range(classes)).all():
            raise SystolicaError(f"targets must be classes from 0 to {classes - 1}")
        return x, targets

    def save(self, path: PathSource) -> None:
        """As a float ONNX model from `x` to `y`, with no softmax and a symbolic batch axis."""
        self._require_no_divergence()
        require_extra("onnx", "saving an ONNX model", "onnx")
        from onnx import TensorProto, helper, numpy_helper

        nodes, value, count = [], "x", len(self.sizes) - 1
        for k in range(count):
            operands = [value, f"weights{k}", f"bias{k}"]
            value = "y" if k == count - 1 else f"sums{k}"
            nodes.append(helper.make_node("Gemm", operands, [value], f"dense{k}"))
            if k < count - 1:
                kind = self.activation.capitalize()
                nodes.append(helper.make_node(kind, [value], [value := f"hidden{k}"], value))
        x, y = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size])]
            for name, size in (("x", self.sizes[0]), ("y", self.sizes[-1]))
        )
        constants = [numpy_helper.from_array(data, name) for name, data in self.parameters.items()]
        graph = helper.make_graph(nodes, "perceptron", x, y, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
        with Outputs() as outputs:
            outputs.file(path).write_bytes(model.SerializeToString())

    def close(self) -> None:
        self._device.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
