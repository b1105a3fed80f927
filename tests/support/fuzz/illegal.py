"""Random programs with damaged words, on the RTL."""

from dataclasses import replace

import numpy as np

from systolica_hdl.isa import Fault, Segment
from systolica_sim.device import ChipFault, Hang
from systolica_sim.driver import lay_out
from systolica_sim.golden import Golden
from tests.support.fuzz.programs import Generator

MAX_CYCLES = 30_000
GUARD_BYTES = 1 << 16
DAMAGE_WEIGHTS = {"operand": 12, "bit": 2, "payload": 3, "word": 1, "move": 2, "drop": 4}


def damaged(code, rng):
    words = np.frombuffer(code, np.uint64).tolist()
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(words))
        match rng.choices(list(DAMAGE_WEIGHTS), list(DAMAGE_WEIGHTS.values()))[0]:
            case "operand":
                words[at] ^= 1 << rng.randrange(16, 64)
            case "bit":
                words[at] ^= 1 << rng.randrange(16)
            case "payload":
                words[at] ^= rng.getrandbits(48) << 16
            case "word":
                words[at] = rng.getrandbits(64)
            case "move":
                words.insert(rng.randrange(len(words)), words.pop(at))
            case "drop":
                del words[at]
    return np.array(words, np.uint64).tobytes()


def ending(chip, seed):
    """How a damaged program ends on a simulated chip that stops it after `MAX_CYCLES`.

    Whatever it does, the chip must come to rest with only its writable windows changed.
    """
    generator = Generator(chip.config, seed)
    image = generator.image(generator.steps(24))
    image = replace(image, code=damaged(image.code, generator.random))
    windows, end = lay_out(image, chip.config)

    chip.load(image)
    before = np.random.default_rng(seed).integers(256, size=end + GUARD_BYTES, dtype=np.uint8)
    before[: len(image.code)] = np.frombuffer(image.code, np.uint8)
    chip.clear_memory(len(before))
    chip.write_memory(0, before.tobytes())
    try:
        chip.run()
        found = "halt"
    except ChipFault as fault:
        found = fault.fault.name.lower()
    except Hang as hang:
        found = "out of cycles" if "limit" in str(hang) else "hang"

    assert not chip.read_fields("status")["busy"], seed
    changed = np.frombuffer(chip.memory, np.uint8) != before
    for segment in (Segment.OUTPUT, Segment.WORK):
        window = windows[segment.name.lower()]
        changed[window.start : window.stop] = False
    assert not changed.any(), f"seed {seed} wrote at {np.flatnonzero(changed)[0]}"
    if found == "halt" and not chip.config.scalar_unit:  # or its way could depend on a race
        assert _golden_fault(chip.config, image) == Fault.NONE, seed
    return found


def _golden_fault(config, image):
    (golden := Golden(config)).load(image)
    try:
        golden.run()
    except ChipFault as fault:
        return fault.fault
    except Hang:  # in program order a product may come before its weights
        pass
    return Fault.NONE
