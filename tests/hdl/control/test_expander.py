import random

import pytest
from amaranth.lib import data

from systolica_hdl.control.expander import Expander
from systolica_hdl.isa.compact import expanded
from systolica_hdl.isa.words import DISTANCE_BITS, WORD_FIELDS, Opcode, pack, split
from tests.support.bench import Bench


def meaning(word):
    """The fields that count in a word of its kind."""
    opcode, engine, index, register, payload = split(WORD_FIELDS, word)
    if opcode == Opcode.ISSUE:
        return opcode, engine, register
    distance = payload % (1 << DISTANCE_BITS)
    return opcode, engine, index, register, distance if opcode == Opcode.WAIT else payload


@pytest.mark.parametrize("stall", [0, 0.5])
def test_words_expand_as_the_instruction_set_says(stall):
    rng = random.Random(0)
    words = [
        pack(
            WORD_FIELDS,
            opcode=opcode,
            engine=rng.randrange(7),
            index=rng.randrange(32),
            register=register,
            payload=rng.getrandbits(48),
        )
        for register in range(16)
        for opcode in (Opcode.RUN, Opcode.RUN, Opcode.CONFIGURE)
    ]
    bench = Bench(expander := Expander(data.StructLayout({"word": 64})))
    bench.send(expander.i, [{"word": word} for word in words], stall=stall)
    given = bench.receive(expander.o, stall=stall)
    expected = [each for word in words for each in expanded(word)]
    bench.run(until=lambda: len(given) == len(expected))
    assert [meaning(each.word) for each in given] == list(map(meaning, expected))
    assert stall or set(given.gaps()) == {1}
