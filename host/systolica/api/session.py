"""Running a program on a back end: inputs in, a run for each batch, outputs back.

`run` and `matmul` open a `Runner` for one call. A `Session` is one that the user keeps open.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from systolica_hdl.config import ConfigSource
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Engine, Segment
from systolica_sim.backends import open_device, open_slice
from systolica_sim.device import MAX_CYCLES, Device, DoesNotFit, Measurement
from systolica_sim.slices import LinkErrors
from systolica_sim.waveforms import LayerNames, Waveform

from ..files.inputs import Inputs
from ..files.outputs import Outputs, PathSource, protecting_inputs
from ..runtime.mesh import Partitions, SliceSource
from ..runtime.profile import profile
from ..runtime.program import Program
from ..runtime.result import Result
from ..runtime.slice_program import JoinedChips, SliceProgram
from ..runtime.tensors import Examples, host_conversions, reset_states
from .compiling import build_program, layer_names
from .divergence import Divergence, locate_divergence, locate_in_slice
from .loading import Model
from .options import Constants, OnProgress, Options, Sizes, Taps


def _open_backend(program: Program, options: Options, waveform: Waveform | None = None) -> Device:
    """A device for the program: one chip, or a slice's chips joined as one."""
    simulation: dict[str, Any] = {
        "vcd": waveform,
        "stall_seed": options.stall_seed,
        "max_cycles": options.max_cycles,
    }
    if isinstance(program, SliceProgram):
        backend = options.backend if options.port is None else "serial"
        chips = open_slice(
            program.target, program.topology, backend, link_errors=options.link_errors, **simulation
        )
        return JoinedChips(program, chips)
    if options.link_errors:
        raise SystolicaError("link errors need links between chips; give a slice too")
    # A simulator is built as the target. A board need only have what the program uses.
    config = program.config if options.backend == "serial" else program.target
    return open_device(config, options.backend, port=options.port, **simulation)


def _layers_by_engine(program: Program) -> LayerNames:
    """A program that branches on its data has no fixed instructions, and so gets no names."""
    names: dict[Engine, list[str]] = {}
    with suppress(SystolicaError):
        for _, op, layer in program.issued() if program.layers else ():
            names.setdefault(op.engine, []).append(program.layers[layer].name)
    return names


class Runner:
    """Runs a compiled program on a back end that stays open. Use it in a `with` block."""

    program: Program

    def __init__(self, program: Program, options: Options) -> None:
        self.program, self._options = program, options
        self._outputs = Outputs()
        self._instruction_count = 0  # in one run, to report progress; 0 if it is not known
        if options.on_progress:
            with suppress(SystolicaError):  # a program that branches on its data has no fixed count
                self._instruction_count = sum(1 for _ in program.issued())
        self._golden = _open_backend(program, Options(backend="golden")) if options.check else None
        self._device: Device | None = None
        self._resources = ExitStack()
        self._closed = False
        self._has_state = False  # whether the chip's memory holds the state of a finished run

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
        device = self._loaded_device(inputs)
        output_segments: list[bytes] = []
        measurements: list[Measurement | None] = []

        def report_progress(retired: int) -> None:
            done = len(output_segments) + retired / max(self._instruction_count, 1)
            self._options.report_progress(f"running on {device.name}", done / examples.runs)

        for number in range(examples.runs):
            report_progress(0)
            input_segment = examples.input_segment(number)
            for chip in filter(None, (device, self._golden)):
                chip.write(Segment.INPUT, input_segment)
                if not (carry_state and self._has_state):
                    reset_states(program, chip)
            self._has_state = False  # a run that faults leaves no state worth keeping
            measurement = device.run(report_progress if self._instruction_count else None)
            self._has_state = True
            self._require_dumped_cycles(measurement)
            measurements = measurements or [measurement]
            output_segments.append(device.read(Segment.OUTPUT))
            if self._golden:
                work = self._golden.read(Segment.WORK) if program.states else b""
                if symptom := self._first_mismatch(device, self._golden, output_segments[-1]):
                    where = f"{'example' if batch == 1 else 'batch'} {number}"
                    self._raise_divergence(
                        device.name, input_segment, work, f"in {where}, {symptom}"
                    )
        return Result(
            program=program,
            backend=device.name,
            examples=examples.count,
            outputs={each.name: examples.gather(each, output_segments) for each in program.outputs},
            taps={each.name: examples.gather(each, output_segments) for each in program.taps},
            measurement=measurements[0],
            notes=tuple(host_conversions(program)),
            link_retries=device.slice.retries if isinstance(device, JoinedChips) else 0,
            chip_measurements=device.measurements if isinstance(device, JoinedChips) else (),
        )

    def _require_dumped_cycles(self, measurement: Measurement | None) -> None:
        window = self._options.waveform_cycles
        if window and measurement and window.start >= measurement.counters.cycles:
            raise SystolicaError(
                f"the run ends at cycle {measurement.counters.cycles:,}, before the waveform's "
                f"first, {window.start:,}"
            )

    def reset(self) -> None:
        """Let the next example start from the model's first state."""
        self._has_state = False

    def close(self) -> None:
        """Release the back end, and finish the waveform."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._device, self._closed = None, True
        if isinstance(error, SystolicaError):  # keep the waveform, which shows how the run failed
            self._resources.close()
        else:
            self._resources.__exit__(kind, error, traceback)

    def _loaded_device(self, inputs: Inputs) -> Device:
        """The back end, opened on first use so that bad inputs are refused before a slow build."""
        if self._closed:
            raise SystolicaError("the session is closed; open a new one")
        if not self._device:
            options = self._options
            building = "building the simulator (only a configuration's first build is slow)"
            options.report_progress(f"connecting to {options.port}" if options.port else building)
            with ExitStack() as resources:
                resources.push(lambda _, failure, __: self._outputs.finish(failure))
                waveform = None
                if options.vcd:
                    path = self._outputs.file(Path(options.vcd))
                    chips = getattr(self.program, "chips", [self.program])
                    waveform = Waveform(
                        path, self._dumped_cycles(inputs), [*map(_layers_by_engine, chips)]
                    )
                device = _open_backend(self.program, options, waveform)
                resources.enter_context(device)
                for chip in filter(None, (device, self._golden)):
                    chip.load(self.program.image)
                self._device, self._resources = device, resources.pop_all()
        return self._device

    def _dumped_cycles(self, inputs: Inputs) -> range | None:
        """Those for the waveform. A layer's are found by a first run that writes none."""
        options, names = self._options, [layer.name for layer in self.program.layers]
        if options.vcd_layer is None:
            return options.waveform_cycles
        (name,) = layer_names([options.vcd_layer], names)
        with Runner(self.program, replace(options, vcd=None, vcd_layer=None, check=False)) as first:
            device = first._loaded_device(inputs)
            device.write(Segment.INPUT, Examples.of(self.program, inputs).input_segment(0))
            reset_states(self.program, device)
            window = profile(self.program, device.run())[names.index(name)].window
        if not window:
            raise SystolicaError(f"layer {name} takes no cycles of its own; choose another")
        return window

    def _first_mismatch(self, device: Device, golden: Device, output: bytes) -> str | None:
        """Run the golden model, and describe the first element on which the device differs."""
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

    def _raise_divergence(self, backend: str, inputs: bytes, work: bytes, symptom: str) -> NoReturn:
        self.close()
        self._options.report_progress("looking for the first difference")
        # The search copies the on-chip memories out, and a board may have no room for them.
        program = self.program
        options = replace(self._options, backend=backend, link_errors=None)
        one_chip = program.chips[0] if isinstance(program, SliceProgram) else program
        with _open_backend(one_chip, options) as fresh, suppress(DoesNotFit):
            if isinstance(program, SliceProgram):
                raise locate_in_slice(program, inputs, work, fresh, symptom)
            raise locate_divergence(program, inputs, work, fresh, symptom)
        raise Divergence(f"{backend} and the golden model differ: {symptom}")


class Session(Runner):
    """A model on a chip, to call again and again. Use it in a `with` block.

    The model's state stays in the chip's memory from call to call, until `reset`. With a batch
    of B, that is the state of B separate streams. `sizes` is as in `compile`, and the other
    options are those of `run`.
    """

    @protecting_inputs()
    def __init__(
        self,
        model: Model,
        config: ConfigSource | None = None,
        *,
        batch: int | None = None,
        sizes: Sizes | None = None,
        constants: Constants | None = None,
        output_tensors: Sequence[str] | None = None,
        slice: SliceSource | None = None,
        partitions: Partitions | None = None,
        link_errors: LinkErrors | None = None,
        backend: str | None = None,
        port: PathSource | None = None,
        vcd: PathSource | None = None,
        vcd_cycles: Sequence[int] | None = None,
        vcd_layer: str | int | None = None,
        taps: Taps = (),
        check: bool = False,
        stall_seed: int | None = None,
        max_cycles: int = MAX_CYCLES,
        on_progress: OnProgress | None = None,
    ) -> None:
        options = Options.from_keywords(locals())
        super().__init__(build_program(model, options), options)
