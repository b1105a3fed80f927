"""A back end that stays open with one program on it."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from systolica_hdl.config import ConfigSource
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Segment
from systolica_sim.backends import open_device, open_slice
from systolica_sim.device import MAX_CYCLES, Device, DoesNotFit, Measurement
from systolica_sim.golden import Golden
from systolica_sim.slices import LinkErrors

from ..files.outputs import Outputs, PathSource
from ..runtime.mesh import Partitions, SliceSource
from ..runtime.program import Program
from ..runtime.result import Result
from ..runtime.slice_program import JoinedChips, SliceProgram
from ..runtime.tensors import Examples, Inputs, conversions, reset_states
from .compiling import Taps, compile
from .divergence import Divergence, locate
from .loading import Model, Sizes, config_for

OnProgress = Callable[[str, float | None], None]
"""Told what is being done and, if that is known, what part of it is done."""


def _open(
    program: Program,
    backend: str | None,
    *,
    port: PathSource | None = None,
    link_errors: LinkErrors | None = None,
    **options: Any,
) -> Device:
    if not isinstance(program, SliceProgram):
        if link_errors:
            raise SystolicaError("link errors need links between chips; give a slice too")
        # A simulator is built as the target. A board need only have what the program uses.
        config = program.config if backend == "serial" else program.target
        return open_device(config, backend, port=port, **options)
    backend = backend if port is None else "serial"
    chips = open_slice(
        program.target, program.topology, backend, link_errors=link_errors, **options
    )
    return JoinedChips(program, chips)


class Session:
    """A model on a chip, to call again and again. Use it in a `with` block.

    The model's state stays in the chip's memory from call to call, until `reset`. With a batch
    of B, that is the state of B separate streams. `sizes` is as in `compile`, and the other
    options are those of `run`.
    """

    program: Program

    def __init__(
        self,
        model: Model,
        config: ConfigSource | None = None,
        *,
        batch: int | None = None,
        sizes: Sizes | None = None,
        slice: SliceSource | None = None,
        partitions: Partitions | None = None,
        link_errors: LinkErrors | None = None,
        backend: str | None = None,
        port: PathSource | None = None,
        vcd: PathSource | None = None,
        taps: Taps = (),
        check: bool = False,
        stall_seed: int | None = None,
        max_cycles: int = MAX_CYCLES,
        on_progress: OnProgress | None = None,
    ) -> None:
        if backend == Golden.name and (check or vcd):
            wanted = "a check against the golden model" if check else "a waveform"
            raise SystolicaError(f"{wanted} needs an RTL back end: amaranth or verilator")
        self._report = on_progress or (lambda *_: None)
        self._report("compiling", None)
        config = config_for(model, config, backend, port)
        self._outputs = Outputs()
        with self._outputs.watching():
            self.program = program = compile(
                model,
                config,
                batch=batch,
                sizes=sizes,
                slice=slice,
                partitions=partitions,
                taps=taps,
            )
        self._instructions = 0
        if on_progress:
            with suppress(SystolicaError):  # only the run can tell how far this program goes
                self._instructions = sum(1 for _ in program.issued())
        self._connect = partial(
            _open,
            program,
            stall_seed=stall_seed,
            port=port,
            link_errors=link_errors,
            max_cycles=max_cycles,
        )
        self._backend, self._port, self._vcd = backend, port, Path(vcd) if vcd else None
        self._golden = _open(program, Golden.name) if check else None
        self._device: Device | None = None
        self._resources = ExitStack()
        self._closed = False
        self._carries = False

    def run(self, inputs: Inputs = (), *, carry_state: bool = True) -> Result:
        """Run the examples in order. Each starts from the state that the one before left, or
        without `carry_state` from a reset."""
        program, batch = self.program, self.program.batch
        with self._outputs.watching():
            examples = Examples.of(program, inputs)
        if carry_state and program.states and 1 < batch != examples.count:
            raise SystolicaError(
                f"a batch of {batch} carries the state of {batch} streams; give each call one "
                f"example for each, not {examples.count} in all"
            )
        device = self._open()
        segments: list[bytes] = []
        measurements: list[Measurement | None] = []

        def advance(retired: int) -> None:
            done = len(segments) + retired / max(self._instructions, 1)
            self._report(f"running on {device.name}", done / examples.runs)

        for number in range(examples.runs):
            advance(0)
            given = examples.segment(number)
            for chip in filter(None, (device, self._golden)):
                chip.write(Segment.INPUT, given)
                if not (carry_state and self._carries):
                    reset_states(program, chip)
            self._carries = False  # a run that faults leaves no state worth keeping
            measurement = device.run(advance if self._instructions else None)
            self._carries = True
            measurements = measurements or [measurement]
            segments.append(device.read(Segment.OUTPUT))
            if self._golden:
                work = self._golden.read(Segment.WORK) if program.states else b""
                if symptom := self._compare(device, self._golden, segments[-1]):
                    where = f"{'example' if batch == 1 else 'batch'} {number}"
                    self._diverge(device.name, given, work, f"in {where}, {symptom}")
        return Result(
            program=program,
            backend=device.name,
            examples=examples.count,
            outputs={each.name: examples.gather(each, segments) for each in program.outputs},
            taps={each.name: examples.gather(each, segments) for each in program.taps},
            measurement=measurements[0],
            notes=tuple(conversions(program)),
            link_retries=device.slice.retries if isinstance(device, JoinedChips) else 0,
        )

    def reset(self) -> None:
        """Let the next example start from the model's first state."""
        self._carries = False

    def close(self) -> None:
        """Release the back end, and finish the waveform."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._device, self._closed = None, True
        # A waveform shows how a program failed. Any other error leaves none.
        whole = isinstance(error, SystolicaError)
        self._resources.__exit__(*(None, None, None) if whole else (kind, error, traceback))

    def _open(self) -> Device:
        """The back end. It is opened late, so that bad inputs are refused before a slow build."""
        if self._closed:
            raise SystolicaError("the session is closed; open a new one")
        if not self._device:
            building = "building the simulator (only a configuration's first build is slow)"
            self._report(f"connecting to {self._port}" if self._port else building, None)
            with ExitStack() as resources:
                resources.push(lambda _, failure, __: self._outputs.finish(failure))
                vcd = self._vcd and self._outputs.file(self._vcd)
                device = resources.enter_context(self._connect(self._backend, vcd=vcd))
                for chip in filter(None, (device, self._golden)):
                    chip.load(self.program.image)
                self._device, self._resources = device, resources.pop_all()
        return self._device

    def _compare(self, device: Device, golden: Device, output: bytes) -> str | None:
        """The first element of a tap, an output or a state that the golden model computes
        otherwise."""
        golden.run()
        program = self.program
        parts = [((*program.taps, *program.outputs), output, golden.read(Segment.OUTPUT))]
        if program.states:
            parts.append((program.states, device.read(Segment.WORK), golden.read(Segment.WORK)))
        for bindings, found, expected in parts:
            for binding in bindings:
                got, wanted = binding.read(found), binding.read(expected)
                bits = f"u{got.itemsize}"
                if len(wrong := np.argwhere(got.view(bits) != wanted.view(bits))):
                    at = tuple(wrong[0].tolist())
                    return f"{binding.name!r} has {got[at]} at {at}, not {wanted[at]}"
        return None

    def _diverge(self, backend: str, inputs: bytes, work: bytes, symptom: str) -> NoReturn:
        self.close()
        self._report("looking for the first difference", None)
        # The search copies the on-chip memories out, and a board may have no room for them.
        if not isinstance(self.program, SliceProgram):
            with self._connect(backend) as fresh, suppress(DoesNotFit):
                raise locate(self.program, inputs, work, fresh, symptom)
        raise Divergence(f"{backend} and the golden model differ: {symptom}")
