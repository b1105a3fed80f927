"""Random legal programs on the RTL and on the golden model, with failures shrunk."""

from systolica.assembly import format_instruction
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import Segment
from systolica_hdl.topology import Topology
from systolica_sim.backends import open_device, open_slice
from systolica_sim.slices import LinkErrors, SliceDevice
from tests.support.fuzz.programs import FAR, Generator

BAD_WIRES = LinkErrors(corrupt=0.02, drop=0.02)


class Loopback(Topology):
    """One chip, with each port wired to the opposite one."""

    def is_ring(self, axis):
        return True


def open_machine(config, backend, stall_seed=None):
    """A chip, with any links looped back. Where memory stalls, the wires make errors too."""
    if not config.links:
        return open_device(config, backend, stall_seed=stall_seed)
    errors = None if stall_seed is None else BAD_WIRES
    return open_slice(config, Loopback(), backend, stall_seed=stall_seed, link_errors=errors)


def generator_for(machine, seed):
    """Its programs use the machine's links, and one in three its long addresses."""
    linked, far = isinstance(machine, SliceDevice), machine.config.long_addresses and seed % 3 == 0
    return Generator(machine.config, seed, linked=linked, far=far)


def outcome(machine, generator, image):
    """The writable segments after a run, and the measurement."""
    (chip,) = getattr(machine, "chips", [machine])
    chip.load(image)
    chip.write(Segment.INPUT, generator.bytes(1))
    if generator.far:
        chip.write(Segment.INPUT, generator.bytes(2), FAR)
    measurement = machine.run()
    return chip.read(Segment.OUTPUT) + chip.read(Segment.WORK), measurement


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
    generator = generator_for(machine, seed)

    def failure(steps):
        expected, _ = outcome(golden, generator, image := generator.image(steps))
        try:
            return None if outcome(machine, generator, image)[0] == expected else "results differ"
        except SystolicaError as error:
            return str(error)

    if not (symptom := failure(steps := generator.steps(length))):
        return None
    least = (format_instruction(op) for step in shrink(steps, failure) for op in step)
    return "\n".join([f"seed {seed}: {symptom}", *least])
