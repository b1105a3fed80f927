"""The small public models through cocotbext-axi's bus models, with the presets' memory timing."""

import numpy as np

import systolica
from systolica.runtime.tensors import Examples
from tests.host.test_cycles import CAPS
from tests.support.axi.jobs import Run
from tests.support.axi.launch import REPORTING_CYCLES, perform

from .support import print_table, public_model


def exact_run(name, preset, **conditions):
    """The first example's outcome, and the cycles that our own back end counts for it."""
    path, inputs, expected = public_model(f"{name}.tflite")
    program = systolica.compile(path, preset)
    ours = systolica.run(program, inputs[:1], backend="verilator").cycles
    given = Examples.of(program, inputs).input_segment(0)
    run = Run(image=program.image, input=given, max_cycles=20 * ours, **conditions)
    (outcome,) = perform(program.target, [run], "verilator")
    np.testing.assert_array_equal(program.outputs[0].read(outcome.output)[0], expected[0])
    return outcome, ours


def row(name, preset):
    outcome, ours = exact_run(name, preset, paced=True)
    assert outcome.cycles - REPORTING_CYCLES == ours, (name, outcome.cycles, ours)
    assert outcome.cycles <= CAPS[name][preset], (name, outcome.cycles)
    return name, outcome.cycles, ours, CAPS[name][preset]


if __name__ == "__main__":
    for preset in ("edge-64", "edge-256"):
        header = (f"`{preset}`", "Start command to `irq`", "Our back end's counter", "Cap")
        print_table(header, (row(name, preset) for name in CAPS))
        stalled, _ = exact_run("wakeword", preset, stall_seed=1)
        print(f"\nwakeword is exact with {len(stalled.held_back)} channels stalled at random.\n")
