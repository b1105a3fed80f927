"""Compact code: one `RUN` word in place of the last two or three words of an instruction.

As with RISC-V's compressed instructions, the chip expands it to ordinary words before it does
anything else. So it saves memory and its bandwidth, and no room or time in the engines' queues.
"""

from .enums import Engine
from .words import SHORT_WAITS, WORD_FIELDS, Opcode, pack, split

_WAIT_CODES = {wait: code for code, wait in SHORT_WAITS.items()}


def compacted(words: list[int]) -> list[int]:
    """The words of one engine instruction, ending in a `RUN` word if one can stand for some."""
    fields = [dict(zip(WORD_FIELDS, split(WORD_FIELDS, word), strict=True)) for word in words]
    configures = sum(each["opcode"] == Opcode.CONFIGURE for each in fields)
    if not configures or fields[configures - 1]["register"]:
        return words
    run = fields[configures - 1] | {"opcode": Opcode.RUN}
    waits = words[configures:-1]
    if waits and (code := _WAIT_CODES.get((Engine(fields[-2]["index"]), fields[-2]["payload"]))):
        run["register"], waits = code, waits[:-1]
    return [*words[: configures - 1], *waits, pack(WORD_FIELDS, **run)]


def expanded(word: int) -> list[int]:
    """The ordinary words that `word` stands for."""
    opcode, engine, index, register, payload = split(WORD_FIELDS, word)
    if opcode != Opcode.RUN:
        return [word]
    parts = [(Opcode.CONFIGURE, index, payload)]
    if register:
        parts.append((Opcode.WAIT, *SHORT_WAITS[register]))
    parts.append((Opcode.ISSUE, 0, 0))
    return [pack(WORD_FIELDS, opcode=o, engine=engine, index=i, payload=p) for o, i, p in parts]
