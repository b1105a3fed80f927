"""Packing a user's arrays into the input segment, and unpacking the output segment into arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import INT32_MAX, INT32_MIN, Segment
from systolica_sim.device import Device

from ..files.inputs import Inputs, in_order
from .advice import conversion_advice
from .pictures import DEFAULT_SCALING, load_image
from .program import FLOAT_TYPES, Binding, Program, one_example

ExampleLayout = Literal["alone", "unbatched", "batched", "stacked"]
"""How an array holds examples: one in the model's own shape, one without the batch axis, any
number along the batch axis, or any number along an axis of their own."""


def describe(binding: Binding) -> str:
    return f"{binding.name!r} ({binding.dtype}, shape {binding.shape})"


def host_conversions(program: Program) -> list[str]:
    """The type conversions that the host does on the inputs and outputs, in words."""
    inputs = [("quantizes", "input", b, b.dtype, b.chip_dtype) for b in program.inputs]
    outputs = [("dequantizes", "output", b, b.chip_dtype, b.dtype) for b in program.outputs]
    return [
        f"the host {verb} {role} {binding.name!r} from {before} to {after} "
        f"(scale {binding.scale:.6g}, zero point {binding.zero_point})"
        if binding.quantized
        else f"the host converts {role} {binding.name!r} from {before} to {after}"
        for verb, role, binding, before, after in inputs + outputs
        if before != after
    ]


def example_inputs(program: Program) -> tuple[Binding, ...]:
    """The program's inputs, with the shapes of one example."""
    return tuple(one_example(binding, program.batch) for binding in program.inputs)


def reset_states(program: Program, device: Device) -> None:
    for state in program.states:
        device.write(Segment.WORK, state.first_bytes(), state.offset)


def require_unbatched_state(program: Program, carry_state: bool) -> None:
    """Refuse to carry state from example to example in a program with a batch."""
    if carry_state and program.states and program.batch > 1:
        raise SystolicaError(
            "the examples of a batch run side by side, so none can take its state from the one "
            "before; use a batch of 1 to carry state"
        )


@dataclass(frozen=True)
class Examples:
    """A program's inputs in the chip's types, with the examples along the first axis."""

    program: Program
    arrays: list[np.ndarray]
    count: int
    layout: ExampleLayout

    @classmethod
    def of(cls, program: Program, inputs: Inputs) -> "Examples":
        bindings = example_inputs(program)
        given = list(zip(bindings, input_arrays(program, inputs), strict=True))
        layouts = [_example_layout(binding, array.shape) for binding, array in given]
        arrays = [_to_chip(b, array).reshape(-1, *b.shape) for b, array in given]
        if len({len(array) for array in arrays}) > 1:
            counts = (f"{b.name!r} has {len(a)}" for (b, _), a in zip(given, arrays, strict=True))
            raise SystolicaError(f"the inputs differ in their examples: {', '.join(counts)}")
        if not given:
            return cls(program, [], 1, "alone")
        return cls(program, arrays, len(arrays[0]), layouts[0])

    @property
    def runs(self) -> int:
        return -(-self.count // self.program.batch)

    def input_segment(self, run: int) -> bytes:
        """The input segment for one run. Zeros fill the last batch."""
        data, batch = bytearray(self.program.image.input_bytes), self.program.batch
        for binding, array in zip(self.program.inputs, self.arrays, strict=True):
            part = array[run * batch : (run + 1) * batch].tobytes()
            data[binding.offset : binding.offset + len(part)] = part
        return bytes(data)

    def gather(self, binding: Binding, segments: list[bytes]) -> np.ndarray:
        """One output of all the runs, laid out as the inputs were."""
        shape = one_example(binding, self.program.batch).shape
        runs = np.stack([binding.read(segment) for segment in segments])
        array = _from_chip(binding, runs.reshape(-1, *shape)[: self.count])
        if self.layout == "stacked":
            return array
        if self.layout == "batched":
            has_batch = shape[:1] == example_inputs(self.program)[0].shape[:1]
            return array.reshape(-1, *shape[1:]) if has_batch else array
        drops_batch = self.layout == "unbatched" and shape[:1] == (1,)
        return array.reshape(shape[1:] if drops_batch else shape)


def input_arrays(
    program: Program, inputs: Inputs, scaling: str = DEFAULT_SCALING, called: str = "array"
) -> list[np.ndarray]:
    """One array for each of the program's inputs. Several pictures for one input are its examples.

    `called` is the user's word for one of the `inputs`.
    """
    bindings = example_inputs(program)
    given = in_order([binding.name for binding in bindings], inputs)
    pictures = [each for each in given if isinstance(each, Path)]
    if len(bindings) == 1 < len(pictures) == len(given):
        examples = [load_image(picture, bindings[0], scaling) for picture in pictures]
        return [np.concatenate(examples) if len(examples[0]) == 1 else np.stack(examples)]
    if len(given) != len(bindings):
        wanted = ", ".join(map(describe, bindings)) or "none"
        raise SystolicaError(
            f"{len(given)} inputs were given, and the model takes {wanted}; "
            f"give one {called} for each"
        )
    return [
        load_image(each, binding, scaling) if isinstance(each, Path) else each
        for each, binding in zip(given, bindings, strict=True)
    ]


def _example_layout(binding: Binding, shape: tuple[int, ...]) -> ExampleLayout:
    own = binding.shape
    if 0 in shape:
        raise SystolicaError(f"input {binding.name!r} is empty: its shape is {shape}")
    if shape == own and own[:1] != (1,):
        return "alone"
    if own and len(shape) == len(own) and shape[1:] == own[1:] and shape[0] % own[0] == 0:
        return "batched"
    if shape[1:] == own:
        return "stacked"
    if own == (1, *shape):
        return "unbatched"
    example = own[1:] if own[:1] == (1,) else own
    several = ", ".join(["examples", *map(str, example)])
    raise SystolicaError(
        f"input {binding.name!r} has shape {shape}; the model takes {example}, or ({several})"
    )


def _to_chip(binding: Binding, array: np.ndarray) -> np.ndarray:
    chip_type, narrows = binding.memory_type, binding.dtype == "int64"
    if not (
        array.dtype.name == binding.dtype
        or (array.dtype.name in FLOAT_TYPES and binding.dtype in FLOAT_TYPES)
        or (array.dtype.kind in "iu" and narrows)
    ):
        raise SystolicaError(
            f"input {binding.name!r} is {array.dtype.name}, and the model takes {binding.dtype}; "
            + conversion_advice(array, binding)
        )
    if narrows and not INT32_MIN <= int(array.min()) <= int(array.max()) <= INT32_MAX:
        raise SystolicaError(f"input {binding.name!r} has a value that does not fit in 32 bits")
    if not binding.quantized:
        with np.errstate(over="ignore"):
            return array.astype(chip_type, copy=False)
    if np.isnan(array).any():
        raise SystolicaError(f"input {binding.name!r} holds NaN, which has no quantized value")
    with np.errstate(over="ignore"):  # infinities saturate below
        steps = (array.astype(np.float32) / np.float32(binding.scale)).astype(np.float64)
    rounded = np.rint(steps) if binding.ties_to_even else np.trunc(steps + np.copysign(0.5, steps))
    limits = np.iinfo(chip_type)
    return np.clip(rounded + binding.zero_point, limits.min, limits.max).astype(chip_type)


def _from_chip(binding: Binding, array: np.ndarray) -> np.ndarray:
    if binding.quantized:
        steps = array.astype(np.int64) - binding.zero_point
        array = steps.astype(np.float32) * np.float32(binding.scale)
    return array.astype(binding.dtype)
