"""The scalar unit: the RTL against the golden model, the checker and the timing model."""

import re
import struct

import numpy as np
import pytest

from systolica_hdl import isa
from systolica_hdl.control import scalar as scalar_rtl
from systolica_hdl.errors import SystolicaError
from systolica_hdl.isa import (
    INT32_MAX,
    INT32_MIN,
    LOOP_WORDS,
    Branch,
    Condition,
    Engine,
    Fault,
    Halt,
    Label,
    Nop,
    Operation,
    ReadHostMemory,
    ReadScalar,
    Scalar,
    Segment,
    Sync,
    WriteHostMemory,
    decode,
    encode,
    flow,
)
from systolica_hdl.isa.words import WORD_FIELDS, Opcode, pack, scalar_word
from systolica_sim.checker import check
from systolica_sim.device import ChipFault, Hang
from systolica_sim.golden import Golden
from systolica_sim.rtl.amaranth_backend import AmaranthChip
from systolica_sim.timing import estimate
from tests.support.scalar_programs import (
    CONFIG,
    TABLE,
    add,
    dump,
    image,
    lookup,
    random_program,
    rtl,
    run,
)

LOADED = (ReadHostMemory(segment=Segment.INPUT, size=8), Sync(), ReadScalar(1))


@pytest.fixture(params=["golden", "rtl"])
def device(request):
    return Golden(CONFIG) if request.param == "golden" else rtl()


def words(*items):
    """Code that the encoder would refuse."""
    numbers = [
        item if isinstance(item, int) else int.from_bytes(encode([item], CONFIG), "little")
        for item in items
    ]
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def jump(distance):
    return scalar_word(Branch(0), CONFIG, distance)


def test_each_operation_gives_its_value(device):
    cases = [
        (Operation.ADD, INT32_MAX, 1, INT32_MIN),
        (Operation.SUBTRACT, 3, 5, -2),
        (Operation.MULTIPLY, -65537, 65537, -131073),
        (Operation.AND, -4, 7, 4),
        (Operation.OR, 12, 10, 14),
        (Operation.XOR, -1, 5, -6),
        (Operation.SHIFT_LEFT, 3, 63, INT32_MIN),
        (Operation.SHIFT_RIGHT, -9, 33, -5),
        (Operation.INDEX, -7, 7, 0),
    ]
    program = [add(0, 9)]
    for register, (operation, a, b, _) in enumerate(cases, 1):
        program += [add(register, a), Scalar(operation, register, register, immediate=b)]
    output, _ = run(device, image(*program, *dump(range(1, 10))))
    assert np.frombuffer(output, "<i4")[:9].tolist() == [case[3] for case in cases]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_programs_agree(seed):
    program = image(*random_program(seed))
    assert run(rtl(), program)[0] == run(Golden(CONFIG), program)[0]


def test_an_embedding_is_looked_up(device):
    program = image(*lookup(4))
    for tokens in ([19, 0, -20, 7], [3, 3, -1, 11]):
        assert run(device, program, tokens)[0][:48] == TABLE[tokens].tobytes()
    for token in (20, -21):
        with pytest.raises(ChipFault, match="token id, is out of range") as caught:
            run(device, program, [token])
        assert (caught.value.fault, caught.value.pc) == (Fault.INDEX, 6)


def test_an_indexed_operand_wraps_and_leaves_its_neighbours_alone(device):
    indexed = (("offset", 1), ("address", 1))
    program = image(
        add(1, -2),
        ReadHostMemory(offset=5, address=2, size=4, indexed=indexed),
        WriteHostMemory(segment=Segment.OUTPUT, size=4, after=((Engine.LOAD, 1),)),
    )
    assert run(device, program)[0][:4] == TABLE[0, 3:7].tobytes()


@pytest.mark.parametrize(
    "code, fault, pc",
    [
        (words(Nop(), ReadScalar(1, address=1021)), Fault.BUFFER_ADDRESS, 1),
        (words(add(2, -5), ReadScalar(1, 2, 4)), Fault.BUFFER_ADDRESS, 1),
        (words(ReadScalar(1, address=1020), Label(0)), Fault.CODE_ADDRESS, 2),
        (b"", Fault.CODE_ADDRESS, 0),
        (words(Label(0), jump(-2), Halt()), Fault.BRANCH, 1),
        (words(jump(2), Label(0)), Fault.BRANCH, 0),
        (words(Nop(), jump(2), Label(0), Halt()), Fault.BRANCH, 1),
        (words(jump(2), 0, Label(0), Opcode.SCALAR | 9 << 16), Fault.ILLEGAL_INSTRUCTION, 3),
        (words(Opcode.LABEL | 1 << 4), Fault.ILLEGAL_INSTRUCTION, 0),
        (words(pack(WORD_FIELDS, opcode=Opcode.ISSUE, register=1)), Fault.ILLEGAL_INSTRUCTION, 0),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_faults(device, code, fault, pc):
    with pytest.raises(ChipFault) as caught:
        run(device, image(code=code))
    assert (caught.value.fault, caught.value.pc) == (fault, pc)


def test_a_scalar_fault_waits_for_earlier_instructions(device):
    program = image(ReadHostMemory(offset=1000), Scalar(Operation.INDEX, 1))
    with pytest.raises(ChipFault) as caught:
        run(device, program)
    assert caught.value.fault == Fault.MEMORY_ADDRESS


def test_the_ring_has_an_end_and_an_idle_loop_hangs(monkeypatch):
    assert LOOP_WORDS == 4096  # too long for Amaranth's simulator, so both are made smaller
    for module in (flow, scalar_rtl):
        monkeypatch.setattr(module, "MAX_IDLE_ITERATIONS", 40)
    monkeypatch.setattr(flow, "LOOP_WORDS", 16)
    monkeypatch.setattr("systolica_hdl.control.loop_buffer.LOOP_WORDS", 16)

    def loop(body, iterations):
        return image(Label(0), *body, add(1, 1), Branch(0, Condition.LESS, 1, immediate=iterations))

    for device in (Golden(CONFIG), AmaranthChip(CONFIG)):
        run(device, loop([Nop()] * 13, 3))
        with pytest.raises(ChipFault, match="word 16: branch"):
            run(device, loop([Nop()] * 14, 3))
        run(device, loop([], 41))
        with pytest.raises(Hang, match="loop"):
            run(device, loop([Sync()], INT32_MAX))


def test_a_loop_that_repeats_its_state_is_endless():
    program = image(Label(0), ReadHostMemory(), Scalar(Operation.XOR, 1, 1, immediate=1), Branch(0))
    for attempt in (lambda: run(Golden(CONFIG), program), lambda: estimate(program.code, CONFIG)):
        with pytest.raises(Hang, match="never ends"):
            attempt()
    assert [problem.kind for problem in check(program, CONFIG)] == ["deadlock"]


def test_operands_are_sent_again_where_ways_meet():
    first, second = ReadHostMemory(size=4), ReadHostMemory(size=4, address=8)
    program = [first, Label(5), first, second, add(1, 1), Branch(5, Condition.LESS, 1, 0, 2)]
    program += [Branch(6), first, Label(6), first]
    code = encode(program, CONFIG)
    assert [located.instruction for located in decode(code, CONFIG)] == program
    ran = list(isa.unrolled(code, CONFIG))
    assert [located.instruction for located in ran] == [first, *[first, second] * 2, first]
    assert {located.words for located in ran} == {2}


@pytest.mark.parametrize(
    "program, message",
    [
        ([Branch(1)], "label 1, and there is none"),
        ([Label(1), Label(1)], "two labels"),
        ([Label(1), *[Nop()] * 4095, Branch(1)], "has 4097 words"),
        ([add(16, 0)], "result must be from 0 to 15"),
        ([ReadHostMemory(indexed=(("size", 1),))], "size cannot be indexed.*offset, address"),
        ([ReadHostMemory(indexed=(("offset", 1), ("offset", 2)))], "takes one register"),
    ],
)
def test_the_encoder_refuses(program, message):
    with pytest.raises(SystolicaError, match=message):
        encode(program, CONFIG)


@pytest.mark.parametrize("op", [add(1, 1), ReadHostMemory(indexed=(("offset", 1),))])
def test_a_chip_without_the_unit_has_none_of_it(op):
    plain = CONFIG.updated({"scalar_unit": False})
    with pytest.raises(SystolicaError, match="needs a chip with scalar_unit"):
        encode([op], plain)
    with pytest.raises(ChipFault, match="word 0: illegal instruction"):
        run(Golden(plain), image(op))


@pytest.mark.parametrize(
    "program, expected",
    [
        (lookup(4), []),
        ([op for op in lookup(4) if op != Sync()], ["hazard: read_scalar.*add a sync"]),
        ([*LOADED, ReadHostMemory(size=8)], []),
        ([*LOADED, ReadHostMemory(address=99), ReadScalar(2, 1)], ["hazard: read_scalar"]),
        (
            [*LOADED, *dump([1]), ReadHostMemory(indexed=(("address", 1),))],
            ["hazard.*activate", "hazard.*write_host_memory"],
        ),
        ([*LOADED, ReadHostMemory(indexed=(("counts[0]", 1),))], ["unproved.*counts"]),
        ([LOADED[0], LOADED[2], Branch(0, left=1), Label(0)], ["hazard", "unproved: the branch"]),
        (
            [Label(0), ReadHostMemory(indexed=(("offset", 1),)), add(1, 100),
             Branch(0, Condition.LESS, 1, immediate=900)],
            ["range.*instruction 3.*byte 300, of 240"],
        ),
    ],
)  # fmt: skip
def test_the_checker(program, expected):
    problems = check(image(*program), CONFIG)
    assert len(problems) == len(expected)
    for problem, pattern in zip(problems, expected, strict=True):
        assert re.search(pattern, str(problem))


def test_what_depends_on_the_data_is_not_estimated():
    for op in (Branch(0, left=1), ReadHostMemory(indexed=(("counts[0]", 1),))):
        with pytest.raises(SystolicaError, match="only a run can tell"):
            estimate(image(*LOADED, op, Label(0)).code, CONFIG)


@pytest.mark.parametrize(
    "program",
    [
        lookup(12),
        [Label(0), Scalar(Operation.MULTIPLY, 2), Sync(), ReadScalar(2), Nop(), add(1, 1),
         Branch(0, Condition.LESS, 1, immediate=12)],
        [Branch(0), *[Nop()] * 200, Label(0), *dump([1])],
    ],
)  # fmt: skip
def test_the_timing_model_is_within_two_percent(program):
    counted = run(rtl(), image(*program))[1].counters
    estimated = estimate(image(*program).code, CONFIG).counters
    assert estimated.cycles == pytest.approx(counted.cycles, rel=0.02)
