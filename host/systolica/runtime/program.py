"""A compiled program: what the chip runs, and what the host needs to know about it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.extensions import MissingExtension, extensions_used
from systolica_hdl.isa import EngineInstruction, decode, unrolled
from systolica_sim.device import Image

from ..ir import Runtime, dtype_named

MAX_BATCH = 1 << 16
POSITION_REGISTER = 2
"""The scalar register into which a program with caches reads its position, before all else."""
INTEGER_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32")
FLOAT_TYPES = ("bfloat16", "float16", "float32", "float64")


@dataclass(frozen=True, kw_only=True)
class Binding:
    """A tensor in the input, output or work segment: dense, row-major and little-endian.

    `dtype` is the user's type and `chip_dtype` the one in memory. The other fields are those of
    `ir.IOTensor` and its quantization, but for two that give a state's first value: every element
    is `reset`, unless `reset_bytes` has bytes, in hexadecimal, that repeat to fill the tensor.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    chip_dtype: str
    offset: int
    scale: float | None = None
    zero_point: int = 0
    ties_to_even: bool = False
    reset: int = 0
    reset_bytes: str = ""

    def __post_init__(self) -> None:
        if "bfloat16" in (self.dtype, self.chip_dtype):
            dtype_named("bfloat16")  # so that numpy knows this binding's types by name

    @property
    def quantized(self) -> bool:
        """Whether the user sees floats where the chip has integers."""
        return self.dtype in FLOAT_TYPES and self.chip_dtype in INTEGER_TYPES

    @property
    def end(self) -> int:
        """The offset of the first byte after the tensor."""
        return self.offset + math.prod(self.shape) * self.memory_type.itemsize

    def reset_to(self, values: int | np.ndarray) -> "Binding":
        """The same state with these first values, which repeat to fill it."""
        stored = np.asarray(values, self.memory_type).ravel()
        whole = stored[0].item() if self.chip_dtype in INTEGER_TYPES else 0
        content = stored.tobytes()
        if content == np.full_like(stored, whole).tobytes():
            return replace(self, reset=whole)
        return replace(self, reset_bytes=content.hex())

    def first_bytes(self) -> bytes:
        """What a state holds after a reset."""
        part = bytes.fromhex(self.reset_bytes) or np.full(1, self.reset, self.memory_type).tobytes()
        return part * ((self.end - self.offset) // len(part))

    def read(self, segment: bytes | bytearray) -> np.ndarray:
        """A view of the tensor in its segment's bytes."""
        flat = np.frombuffer(segment, self.memory_type, math.prod(self.shape), self.offset)
        return flat.reshape(self.shape)

    @property
    def memory_type(self) -> np.dtype:
        if self.chip_dtype == "bfloat16":
            return dtype_named("bfloat16")
        return np.dtype(self.chip_dtype).newbyteorder("<")


def one_example(binding: Binding, batch: int) -> Binding:
    """The binding of the first example in a batch."""
    if batch == 1:
        return binding
    return replace(binding, shape=(binding.shape[0] // batch, *binding.shape[1:]))


def require_batch(batch: int) -> None:
    if not isinstance(batch, int | np.integer) or not 1 <= batch <= MAX_BATCH:
        raise SystolicaError(f"a batch is from 1 to {MAX_BATCH:,} examples, not {batch!r}")


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One of the model's operators. `macs` counts the model's own, with no padding."""

    name: str
    operator: str
    shape: tuple[int, ...]
    macs: int


@dataclass(frozen=True, kw_only=True)
class Program:
    """A program for one configuration.

    `instruction_layers[i]` is the index in `layers` of the layer that instruction i works for.
    `taps` are layers' outputs that the program also leaves in the output segment, by layer name.
    `states` lie in the work segment, where each run leaves them for the next.
    Each tensor holds `batch` examples along its leading axis.

    `config` has on only the extensions that the code uses, and the program runs on any chip that
    has those. `target` is the chip chosen to run it, which has `spare_extensions` too. That choice
    is not stored with the program, and does not count when programs are compared. The same holds
    for `runtime`, whose arithmetic a compiled model follows.
    """

    config: Config
    image: Image
    inputs: tuple[Binding, ...] = ()
    outputs: tuple[Binding, ...] = ()
    taps: tuple[Binding, ...] = ()
    states: tuple[Binding, ...] = ()
    layers: tuple[Layer, ...] = ()
    instruction_layers: tuple[int, ...] = ()
    batch: int = 1
    spare_extensions: frozenset[str] = field(default=frozenset(), compare=False)
    runtime: Runtime | None = field(default=None, compare=False)

    @property
    def target(self) -> Config:
        return self.config.with_extensions(self.config.extensions | self.spare_extensions)

    def used_extensions(self) -> frozenset[str]:
        """The extensions that the code uses, found by decoding it."""
        return extensions_used(decode(self.image.code, self.config), self.config)

    def without_unused_extensions(self) -> Self:
        """The same program and target, with a `config` that asks for no more than the code uses."""
        needs = self.config.with_extensions(self.used_extensions())
        return replace(self, config=needs).for_target(self.target)

    def for_target(self, chip: Config) -> Self:
        """The program as it runs on `chip`, which must have the same architecture."""
        needed = self.config.required_extensions
        if missing := needed - chip.extensions:
            settings = " ".join(f"--set {key}=true" for key in sorted(missing))
            remedy = f"compile the model for this chip, or add {settings}"
            raise MissingExtension(missing, "this configuration", remedy)
        config = chip.with_extensions(needed)
        return replace(self, config=config, spare_extensions=chip.extensions - needed)

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @property
    def peak_macs(self) -> int:
        """The multiply-accumulates that all its chips can do in a cycle."""
        return self.config.peak_macs * self.chip_count

    @property
    def chip_count(self) -> int:
        return 1

    def require_one_chip(self, action: str) -> None:
        if self.chip_count > 1:
            raise SystolicaError(f"a slice's program cannot be {action}; each of its `chips` can")

    def require_plain(self, action: str) -> None:
        """Refuse a program that has several entry points."""

    def issued(self) -> Iterator[tuple[int, EngineInstruction, int]]:
        """The instructions in the order that they reach the engines, with loops unrolled.

        Each is (its index in the listing, the instruction, the index of its layer).
        """
        code, config, owners = self.image.code, self.config, self.instruction_layers
        indices = {located.pc: index for index, located in enumerate(decode(code, config))}
        for located in unrolled(code, config):
            if isinstance(op := located.instruction, EngineInstruction):
                index = indices[located.pc]
                layer = owners[min(index, len(owners) - 1)] if owners else 0
                yield index, op, max(min(layer, len(self.layers) - 1), 0)
