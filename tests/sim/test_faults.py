"""How the whole chip stops, what it says about it, and how it carries on."""

import itertools
from collections import Counter
from dataclasses import replace

import pytest

from systolica_hdl.isa import (
    Activate,
    Channels,
    Element,
    Engine,
    Fault,
    Halt,
    Interrupt,
    MatrixMultiply,
    Nop,
    ReadHostMemory,
    ReadWeights,
    Reduction,
    Segment,
    Space,
    Sync,
    Term,
    Vectors,
    WriteHostMemory,
    encode,
    engines,
)
from systolica_hdl.registers import REGISTERS
from systolica_sim.device import Hang
from systolica_sim.golden import Golden
from tests.support.chips import WINDOW_BYTES, assert_multiplies, ending, image, matrices, open_chip


@pytest.fixture(scope="module", params=[("tiny", 3), ("edge-64", None)], ids=["tiny", "edge-64"])
def chip(request):
    """One chip for all tests, never reset by its pin. The tiny one's memory stalls."""
    with open_chip(request.param[0], stall_seed=request.param[1]) as device:
        yield device


def store(**operands):
    return WriteHostMemory(**{"segment": Segment.OUTPUT} | operands)


def last_pc(chip, program):
    return len(encode(program, chip.config)) // 8 - 1


def assert_works(chip):
    assert_multiplies(chip, *matrices(5, 11, 9))


def fields(chip, register):
    return REGISTERS[register].unpack(chip.read_register(register))


def boundaries(config, over):
    """Programs whose last instruction is just legal, or with `over` = 1 just not."""
    n, end, rows = config.array_size, config.buffer_bytes + over, config.accumulator_rows + over
    window, pitch = WINDOW_BYTES + over, config.weight_pitch(1)
    tile, strided = ReadWeights(depth=3), {"counts": (2, 2), "size": 5}
    product = MatrixMultiply(depth=3, counts=(2,), strides=(5,))

    def vector(**options):
        return [Activate(**{"width": 3, "result": Vectors(address=64)} | options)]

    def multiply(**changes):
        return [tile, replace(product, **changes)]

    def accumulators(row):
        return Vectors(space=Space.ACCUMULATORS, address=row, strides=(1,))

    memory, buffer = {}, {}
    for name, copy in (("load", ReadHostMemory), ("store", store)):
        memory[name] = [copy(offset=window - 200, size=200)]
        memory[f"{name} strided"] = [copy(offset=window - 35, memory_strides=(10, 20), **strided)]
        memory[f"{name} backward"] = [
            copy(offset=9 - over, counts=(2,), memory_strides=(2**32 - 9,))
        ]
        buffer[name] = [copy(address=end - 35, buffer_strides=(10, 20), **strided)]
        buffer[f"{name} below"] = [copy(address=9 - over, counts=(2,), buffer_strides=(-9,))]
    memory["weights"] = [ReadWeights(offset=(WINDOW_BYTES // pitch - 6 + over) * pitch, depth=6)]
    buffer |= {
        "weights": [ReadWeights(from_buffer=True, address=end - n - 7, depth=2, strides=(7,))],
        "weights below": [ReadWeights(from_buffer=True, address=-over)],
        "matrix": multiply(address=end - 8),
        "matrix below": multiply(address=-over),
        "matrix padded": multiply(address=end - 6, x_limit=6),
        "matrix padded below": multiply(address=-over, x_start=-2, x_limit=6),
        "matrix depthwise": multiply(address=end - 17, depthwise=True, width=2),
        "source": vector(source=Vectors(address=end - 12, element=Element.INT32)),
        "source below": vector(source=Vectors(address=-over)),
        "broadcast": vector(source=Vectors(address=end - 2, element=Element.INT16, broadcast=True)),
        "second": vector(second=Vectors(address=end - 3), term=Term.BIAS),
        "result": vector(result=Vectors(address=end - 6, element=Element.INT16)),
        "reduced result": vector(
            result=Vectors(address=end + 7, strides=(-10,)), counts=(2,), reduction=Reduction.MAX
        ),
        "biases": vector(channels=Channels.BIAS, channel_address=end - 4 * n),
        "channels": vector(channels=Channels.ALL, channel_address=end - 9 * n),
    }
    table = Vectors(space=Space.TABLE, address=254 + over, strides=(1,))
    two_groups = replace(product, accumulator=rows - 4, width=n + 1)
    return {
        Fault.MEMORY_ADDRESS: memory,
        Fault.BUFFER_ADDRESS: buffer,
        Fault.ACCUMULATOR_ADDRESS: {
            "matrix": multiply(accumulator=rows - 2),
            "matrix groups": [replace(tile, runs=2), two_groups],
            "source": vector(source=accumulators(rows - 2), counts=(2,)),
            "source below": vector(source=accumulators(-over)),
            "second": vector(second=accumulators(rows - 1), term=Term.LOW),
            "result": vector(result=accumulators(rows - 2), counts=(2,)),
        },
        Fault.TABLE_ADDRESS: {
            "result": vector(result=table, counts=(2,)),
            "result below": vector(result=replace(table, address=-over)),
        },
        Fault.TILE_SHAPE: {"taller": multiply(depth=3 + over), "shorter": multiply(depth=3 - over)},
        Fault.ILLEGAL_OPERAND: {
            "store": [store(segment=Segment(Segment.OUTPUT - over))],
            "weights": [ReadWeights(offset=config.weight_port_bytes + over)],
            "matrix": [ReadWeights(depth=n), MatrixMultiply(depthwise=True, depth=n + over)],
            "table source": vector(source=Vectors(space=Space(1 + over))),
            "broadcast row": vector(source=Vectors(space=Space(over), broadcast=True)),
            "broadcast result": vector(result=Vectors(address=64, broadcast=bool(over))),
            "no such term": vector(term=Term.HIGH + over),
        },
    }


TESTED_APART = {
    *(Fault.ILLEGAL_INSTRUCTION, Fault.CODE_ADDRESS, Fault.BUS_ERROR),  # below
    *(Fault.INDEX, Fault.BRANCH),  # with the scalar unit
    *(Fault.NORTH_LINK, Fault.SOUTH_LINK, Fault.WEST_LINK, Fault.EAST_LINK),  # with slices
}


@pytest.mark.parametrize(
    "cause",
    sorted(set(Fault) - {0, *TESTED_APART}),
    ids=lambda cause: cause.name.lower(),
)
def test_faults_begin_exactly_at_the_boundary(chip, cause):
    """A legal twin follows at once on the same engine, and must not get the blame."""
    golden, legal = Golden(chip.config), boundaries(chip.config, 0)[cause]
    for over in (1, 0):
        for name, program in boundaries(chip.config, over)[cause].items():
            program = [Nop(), *program]
            loaded = image(chip.config, *program, *legal[name])
            expected = (cause, last_pc(chip, program)) if over else None
            assert ending(chip, loaded) == ending(golden, loaded) == expected, name
            if over:
                assert_works(chip)


@pytest.mark.parametrize(
    "word",
    [0, 8, 2**64 - 1, 1 | 1 << 12, 7 | 5 << 4, 5 | 31 << 7, 6 | 5 << 7],
    ids=["zero", "opcode", "ones", "reserved", "engine", "operand word", "awaited engine"],
)
def test_an_illegal_word_lets_earlier_instructions_finish(chip, word):
    program = [ReadHostMemory(size=300), store(size=300, after=((Engine.LOAD, 1),))]
    loaded = image(chip.config, *program, ending=word.to_bytes(8, "little"))
    expected = Fault.ILLEGAL_INSTRUCTION, last_pc(chip, program) + 1
    assert ending(chip, loaded) == ending(Golden(chip.config), loaded) == expected
    assert chip.read(Segment.OUTPUT)[:300] == loaded.constants[:300]
    assert_works(chip)


@pytest.mark.parametrize("words", [0, 1, 16, 100])
def test_code_must_hold_its_whole_halt(chip, words):
    whole = image(chip.config, *[Nop()] * words)
    for cut in (1, 8, 0):
        loaded = replace(whole, code=whole.code[: len(whole.code) - cut])
        expected = (Fault.CODE_ADDRESS, words) if cut else None
        assert ending(chip, loaded) == ending(Golden(chip.config), loaded) == expected


@pytest.mark.parametrize("kind", [ReadHostMemory, ReadWeights, WriteHostMemory])
def test_a_bus_error_belongs_to_its_instruction(chip, kind):
    """The window is made to reach past the simulated memory. The golden model has no bus."""
    end = WINDOW_BYTES + -WINDOW_BYTES % 8
    good = kind(segment=Segment.WORK, offset=end - (8 if kind is ReadWeights else 1))
    bad = replace(good, offset=end)
    for middle, expected in [(bad, (Fault.BUS_ERROR, last_pc(chip, [good, bad]))), (good, None)]:
        chip.load(image(chip.config, good, middle, good))
        chip.write_register("work_size", 2 * WINDOW_BYTES)
        assert ending(chip) == expected
        assert_works(chip)


def test_a_bus_error_in_code_counts_only_where_it_is_run(chip):
    for last, expected in [(Halt(), None), (Nop(), (Fault.BUS_ERROR, 2))]:
        code = encode([Nop(), last], chip.config)
        chip.load(image(chip.config))
        chip.write_memory(len(chip.memory) - len(code), code)
        chip.write_register("code_base", len(chip.memory) - len(code))
        chip.write_register("code_size", 800)
        assert ending(chip) == expected


@pytest.mark.parametrize("segment", list(Segment))
@pytest.mark.parametrize(
    "operands",
    [
        {"size": WINDOW_BYTES},
        {"size": WINDOW_BYTES + 1},
        {"offset": 2**32 - 4, "size": 8},
        {"offset": 3, "size": 99, "counts": (20,), "memory_strides": (100,)},
        {"offset": 203, "size": 9, "counts": (9,), "memory_strides": (2**32 - 51,)},
    ],
    ids=["whole", "one more", "wrapping", "forward", "backward"],
)
def test_nothing_is_written_outside_a_writable_window(chip, segment, operands):
    program = [ReadHostMemory(size=WINDOW_BYTES), Sync(), store(segment=segment, **operands)]
    loaded = image(chip.config, *program)
    chip.load(loaded)
    base = chip.read_register(f"{segment.name.lower()}_base")
    first = chip.read_register("input_base")
    chip.write_memory(first, b"\xa5" * (len(chip.memory) - first))
    before = bytes(chip.memory)
    assert ending(chip) == ending(Golden(chip.config), loaded)
    end = base + WINDOW_BYTES * segment.writable
    assert (chip.memory[:base], chip.memory[end:]) == (before[:base], before[end:])


def test_a_hang_says_what_waits_for_what(chip):
    too_many = ReadWeights(from_buffer=True, depth=chip.config.weight_fifo_rows, runs=2)
    starved = [ReadWeights(), *[MatrixMultiply()] * 2, Activate(after=((Engine.MATRIX, 1),))]
    blocked = [too_many, MatrixMultiply(after=((Engine.WEIGHTS, 1),))]
    for program, states in [
        (starved, [("matrix", 1, "weights"), ("vector", 0, "the matrix engine")]),
        (blocked, [("weights", 0, "room in the weight FIFO"), ("matrix", 0, "the weights engine")]),
    ]:
        chip.load(image(chip.config, *program))
        with pytest.raises(Hang) as hang:
            chip.run()
        heading, *lines = str(hang.value).splitlines()
        assert heading.endswith(f"word {last_pc(chip, program) + 1}")
        for line, (engine, retired, awaited) in zip(lines, states, strict=True):
            assert f"{engine} engine has retired {retired} " in line
            assert line.endswith(f"waits for {awaited}")
        assert_works(chip)


def test_a_reset_at_any_moment_leaves_a_working_chip(chip):
    traffic = [ReadHostMemory(size=1000), store(size=1000), ReadWeights(depth=16)]
    busy = image(chip.config, *traffic, MatrixMultiply(depth=16, counts=(60,)), *traffic[:2])
    command, cut_short = REGISTERS["command"], 0
    for cycles in range(1, 330, 7):
        chip.load(busy)
        chip.write_register("irq_enable", REGISTERS["irq_enable"].mask("done"))
        chip.write_register("command", command.mask("start"))
        chip.advance(cycles)
        chip.write_register("command", command.mask("reset"))
        assert chip.wait(None)
        assert chip.read_register("status") == REGISTERS["status"].mask("extended")
        cut_short += 0 < chip.read_register("written_bytes") < 2000
        assert_works(chip)
    assert cut_short > 10


def test_windows_hold_still_during_a_run(chip):
    chip.load(image(chip.config, ReadHostMemory(size=1000)))
    chip.write_register("irq_enable", REGISTERS["irq_enable"].mask("done"))
    chip.write_register("command", REGISTERS["command"].mask("start"))
    chip.write_register("constants_size", 1)
    assert chip.wait(None)
    assert fields(chip, "status")["halted"]
    assert chip.read_register("constants_size") == WINDOW_BYTES


def test_interrupt_sets_its_pending_bit(chip):
    for program in ([Interrupt()], [Sync()], [Interrupt(), ReadHostMemory()]):
        assert ending(chip, image(chip.config, *program)) is None
        assert fields(chip, "irq_pending") == {"done": 1, "signal": Interrupt() in program}
    chip.write_register("irq_pending", REGISTERS["irq_pending"].mask("signal"))
    assert fields(chip, "irq_pending") == {"done": 1, "signal": 0}


@pytest.mark.parametrize("shape", [(1, 64, 16), (40, 24, 16)])
def test_counters_add_up_and_agree_with_the_trace(chip, shape):
    measurement = assert_multiplies(chip, *matrices(*shape))
    counters, trace, spent = measurement.counters, measurement.trace, Counter()
    kinds = ("active", "weight_stall", "weight_shift", "other")
    for (start, state), (end, _) in itertools.pairwise([*trace.array, (counters.cycles, None)]):
        spent[state if state in kinds else "other"] += end - start
    assert [getattr(counters, f"{kind}_cycles") for kind in kinds] == [spent[k] for k in kinds]
    assert spent.total() == counters.cycles
    m, k, n = shape
    assert counters.active_cycles == m * k * n // chip.config.peak_macs
    assert counters.written_bytes == 4 * m * n
    for engine in engines(chip.config):
        spans = list(zip(trace.started[engine], trace.retired[engine], strict=True))
        assert spans
        assert all(start < end < counters.cycles for start, end in spans)


def test_bytes_are_counted_in_whole_beats(chip):
    loaded = image(chip.config, ReadHostMemory(offset=7, size=10), store(offset=7, size=2))
    chip.load(loaded)
    counters = chip.run().counters
    assert (counters.read_bytes, counters.written_bytes) == (len(loaded.code) + 24, 16)
