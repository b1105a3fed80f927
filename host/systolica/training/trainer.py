"""Training on a slice. The host only distributes the examples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from typing import Any, Self

import numpy as np

from systolica_hdl.config import ConfigSource, load_config
from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.isa import Segment
from systolica_sim.backends import open_slice

from ..api.loading import input_shapes
from ..files.inputs import Inputs, in_order, read_array
from ..files.outputs import Outputs, PathSource
from ..importers import import_trainable
from ..runtime.mesh import Mesh, SliceSource
from ..runtime.slice_program import JoinedChips
from .checkpoints import Checkpoint
from .compiling import compile_step
from .networks import Network, Perceptron
from .optimizers import Optimizer
from .step import LOSSES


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
    """A network on a slice. Use it in a `with` block.

    `sizes` are those of a new perceptron's layers, from the input on, with an `activation` of
    `relu`, `tanh` or `sigmoid`. Or it is the path of a float ONNX model, whose symbolic sizes are
    in `symbols` or follow from the shapes of some `examples`. Parameters whose names match a
    pattern in `freeze` stay as they are.

    The chips share out each `batch`, the float32 weights and the optimizer's state, which stay in
    their memory. Products round to bfloat16. `loss` is `cross_entropy`, for classes by number along
    the last axis, or `squared_error`, which is half the sum of an example's squares. `optimizer`
    is `sgd`, with any `momentum`, or `adamw`, whose `weight_decay` is by default 0.01.

    With `precise`, the default for an ONNX model, the products before a ReLU or a maximum take
    three passes of the array, so that rounding does not change what those select.
    """

    def __init__(
        self,
        sizes: Sequence[int] | PathSource,
        config: ConfigSource = "v5e-mini",
        *,
        slice: SliceSource = "2x2",
        batch: int = 64,
        activation: str = "relu",
        loss: str = "cross_entropy",
        optimizer: str = "sgd",
        momentum: float = 0.0,
        weight_decay: float | None = None,
        freeze: Sequence[str] = (),
        precise: bool | None = None,
        symbols: Mapping[str, int] | None = None,
        examples: Inputs | None = None,
        seed: int = 0,
        backend: str | None = None,
    ) -> None:
        mesh, target = Mesh.of(slice), load_config(config, links=True)
        if loss not in LOSSES:
            raise unknown("loss", loss, LOSSES)
        self.optimizer = Optimizer.named(optimizer, momentum, weight_decay)
        self._random, self.batch, self.activation = np.random.default_rng(seed), batch, activation
        self._is_precise = isinstance(sizes, str | PathLike) if precise is None else precise
        self._network: Network
        if isinstance(sizes, str | PathLike):
            shapes = () if examples is None else input_shapes(examples)
            self._network = import_trainable(sizes, symbols or {}, shapes)
        else:
            self._network = perceptron = Perceptron(sizes, activation, self._random)
            self.sizes = perceptron.sizes
        frozen = [freeze] if isinstance(freeze, str) else freeze
        self._plan, self.program = compile_step(
            self._network, target, mesh, batch, self.optimizer, loss, frozen, self._is_precise
        )
        self.losses: list[float] = []
        """Of every step so far."""
        self._divergence: str | None = None
        self._order, self._resumes = np.empty(0, int), False  # what is left of this epoch
        self._device = JoinedChips(self.program, open_slice(target, mesh.topology, backend))
        self._device.load(self.program.image)
        self.backend = self._device.name
        self._write_state(self._network.parameters)

    def _read_state(self) -> dict[str, np.ndarray]:
        """Each parameter by its name, what the optimizer has for it as `NAME/KIND`, and its own
        numbers as `/NAME`."""
        work, found = self._device.read(Segment.WORK), dict[str, np.ndarray]()
        buckets = {bucket.name: bucket for bucket in self._plan.buckets}
        for state in self.program.states:
            name, slash, kind = state.name.partition("/")
            values = state.read(work)
            parts = buckets[name].split(values) if name in buckets else {f"/{name}": values}
            found |= {f"{each}{slash}{kind}": part for each, part in parts.items()}
        return found

    def _write_state(self, values: Mapping[str, np.ndarray]) -> None:
        """The inverse of `_read_state`. What `values` lacks becomes zero."""
        whole = {name: values.get(name, np.zeros_like(x)) for name, x in self._read_state().items()}
        buckets = {bucket.name: bucket for bucket in self._plan.buckets}
        for state in self.program.states:
            name, slash, kind = state.name.partition("/")
            if bucket := buckets.get(name):
                flat = bucket.joined(
                    {each: whole[f"{each}{slash}{kind}"] for each in bucket.shapes}
                )
            else:
                flat = whole[f"/{name}"]
            self._device.write(Segment.WORK, flat.astype("<f4").tobytes(), state.offset)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """Those that are trained, by name. A perceptron's are `weights0`, of shape (inputs,
        outputs), `bias0`, and so on."""
        state = self._read_state()
        return {name: state[name] for name in self._plan.parameters}

    def step(self, x: Inputs, targets: np.ndarray, rate: float) -> TrainingStep:
        """Learn from one batch, or from fewer examples. Several inputs are given by name.

        If the loss or a parameter is then not finite, this raises SystolicaError, and so does
        every later `step` or `save`.
        """
        return self._step(self.validated(x, targets), rate)

    def _step(self, arrays: Sequence[np.ndarray], rate: float) -> TrainingStep:
        self._require_no_divergence()
        if not _finite_in_float32(np.asarray(rate)):
            raise SystolicaError(
                f"the learning rate {rate} is not a finite float32; use a lower rate, such as 0.1"
            )
        if (count := len(arrays[0])) > self.batch:
            raise SystolicaError(f"a step takes up to {self.batch} examples, not {count}")
        data = bytearray(self.program.image.input_bytes)
        for binding, values in zip(
            self.program.inputs, (*arrays, np.array(count), np.array(rate)), strict=True
        ):
            # The padding repeats examples, since zeros could give a gradient that is not finite.
            binding.read(data)[...] = np.resize(values, binding.shape)
        self._device.write(Segment.INPUT, bytes(data))
        measurement, output = self._device.run(), self._device.read(Segment.OUTPUT)
        found = {binding.name: binding.read(output) for binding in self.program.outputs}
        gradients = {k: v for b in self._plan.buckets for k, v in b.split(found[b.name]).items()}
        step = TrainingStep(
            loss=found["loss"].item(),
            gradients={name: gradients[name] for name in self._plan.parameters},
            cycles=measurement.counters.cycles if measurement else None,
        )
        for name, values in {"the loss": np.array(step.loss), **self._read_state()}.items():
            if not np.isfinite(values).all():
                self._divergence = f"{name} is no longer finite at a learning rate of {rate:g}"
                break
        self._require_no_divergence()
        self.losses.append(step.loss)
        return step

    def _require_no_divergence(self) -> None:
        if self._divergence:
            raise SystolicaError(
                f"training diverged: {self._divergence}; start again with a lower rate (--rate), "
                "or scale the examples down"
            )

    def epoch(self, x: Inputs, targets: np.ndarray, rate: float) -> Iterator[TrainingStep]:
        """Train on all the examples once, in a new random order, and yield each step.

        After `restore`, it first finishes the epoch that the checkpoint was in.
        """
        arrays = self.validated(x, targets)
        if not self._resumes:
            self._order = self._random.permutation(len(arrays[0]))
        elif self._order.max() >= len(arrays[0]):
            raise SystolicaError("the checkpoint was made with more examples than these")
        self._resumes = False
        while len(self._order):
            chosen, rest = np.split(self._order, [self.batch])
            step = self._step([array[chosen] for array in arrays], rate)
            self._order = rest
            yield step

    def validated(self, x: Inputs, targets: np.ndarray) -> list[np.ndarray]:
        """The examples of each input and then the targets, in the shapes that the network takes."""
        *bindings, _, _ = self.program.inputs
        given: Any = [x] if len(bindings) == 2 and isinstance(x, list | tuple) else x
        opened = in_order([binding.name for binding in bindings[:-1]], given)
        arrays = [read_array(each) for each in (*opened, targets)]
        if len(arrays) != len(bindings):
            raise SystolicaError(f"the network takes the inputs {[b.name for b in bindings[:-1]]}")
        if not all(a.ndim and len(a) == len(arrays[0]) > 0 for a in arrays):
            raise SystolicaError(
                f"inputs of shape {arrays[0].shape} and targets of shape {arrays[-1].shape} do not "
                "count the same examples"
            )
        for array, binding in zip(arrays, bindings, strict=True):
            own, shape = (
                [n for n in array.shape[1:] if n > 1],
                [n for n in binding.shape[1:] if n > 1],
            )
            if array[0].size != np.prod(shape) or (min(len(own), len(shape)) > 1 and own != shape):
                raise SystolicaError(
                    f"an example has {array[0].size} {binding.name}, of shape {array.shape[1:]}, "
                    f"and the network takes {binding.shape[1:]}"
                )
            if array.dtype.kind not in "biuf" or not _finite_in_float32(array):
                raise SystolicaError(
                    f"{binding.name} must be finite numbers within float32's range"
                )
            if binding is not bindings[-1] and binding.memory_type.kind != "f":
                with np.errstate(invalid="ignore"):
                    if (array.astype(binding.memory_type) != array).any():
                        raise SystolicaError(
                            f"{binding.name} must be whole numbers that fit {binding.chip_dtype}"
                        )
        classes = self._plan.forward.outputs[0].tensor.shape[-1]
        if bindings[-1].dtype == "int32" and not np.isin(arrays[-1], range(classes)).all():
            raise SystolicaError(f"targets must be classes from 0 to {classes - 1}")
        return arrays

    def save(self, path: PathSource) -> None:
        """As a float ONNX model. A perceptron's is from `x` to `y`, with no softmax."""
        self._require_no_divergence()
        with Outputs() as outputs:
            outputs.file(path).write_bytes(self._network.to_onnx(self.parameters))

    @property
    def _recipe(self) -> dict[str, Any]:
        """What a checkpoint must agree on, for training to go on as it would have."""
        return {"batch": self.batch, "loss": self._plan.loss, "precise": self._is_precise} | asdict(
            self.optimizer
        )

    def checkpoint(self, path: PathSource) -> None:
        """Write all that `restore` needs to give the same bits as if training had not stopped."""
        self._require_no_divergence()
        random = dict(self._random.bit_generator.state)
        Checkpoint(self._recipe, self._read_state(), self.losses, self._order, random).save(path)

    def restore(self, path: PathSource) -> None:
        found = Checkpoint.load(path, self._recipe, self._read_state())
        self._write_state(found.state)
        self._random.bit_generator.state = found.random
        self.losses, self._order, self._resumes = found.losses, found.order, len(found.order) > 0
        self._divergence = None

    def close(self) -> None:
        self._device.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
