"""Random legal programs on the RTL and on the golden model, with failures shrunk."""

from systolica.assembly import format_instruction
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Segment
from systolica_hdl.topology import Topology
from systolica_sim.backends import open_device, open_slice
from systolica_sim.slices import LinkErrors, Slice
from tests.support.fuzz.programs import Generator

TORUS = Topology((2, 2), wrap=True)
BAD_WIRES = LinkErrors(corrupt=0.02, drop=0.02)


def open_machine(config, backend, stall_seed=None):
    """One chip or, with links, a torus. Where memory stalls, the wires make errors too."""
    if not config.links:
        return open_device(config, backend, stall_seed=stall_seed)
    errors = None if stall_seed is None else BAD_WIRES
    return open_slice(config, TORUS, backend, stall_seed=stall_seed, link_errors=errors)


def outcome(machine, generator, steps):
    """Each chip's writable segments after running `steps`, and the measurement."""
    chips, image = getattr(machine, "chips", [machine]), generator.image(steps)
    for number, chip in enumerate(chips, 1):
        chip.load(image)
        chip.write(Segment.INPUT, generator.bytes(number))
    measurement = machine.run()
    return [chip.read(Segment.OUTPUT) + chip.read(Segment.WORK) for chip in chips], measurement


def shrink(steps, fails):
    """A subsequence of `steps` that still fails, and from which no step can be dropped."""
    while True:
        length = len(steps)
        for index in reversed(range(length)):
            if fails(shorter := steps[:index] + steps[index + 1 :]):
                steps = shorter
        if len(steps) == length:
            return steps


def disagreement(machine, golden, seed, length=12):
    """None if a random program gives the same bytes on both, or else the text of its least part."""
    generator = Generator(machine.config, seed, linked=isinstance(machine, Slice))

    def failure(steps):
        expected, _ = outcome(golden, generator, steps)
        try:
            return None if outcome(machine, generator, steps)[0] == expected else "results differ"
        except SystolicaError as error:
            return str(error)

    if not (symptom := failure(steps := generator.steps(length))):
        return None
    least = (format_instruction(op) for step in shrink(steps, failure) for op in step)
    return "\n".join([f"seed {seed}: {symptom}", *least])
