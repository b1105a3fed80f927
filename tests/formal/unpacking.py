"""Packed weights: each group means what the format says, and each byte is found in its place."""

from functools import partial
from types import SimpleNamespace

from amaranth import Array, Cat, Const, Mux, Signal

from systolica_hdl.isa.packing import GROUP_BYTES, SPARSE_CODE, groups_per_row, header_bytes
from systolica_hdl.parts.streams import fires
from tests.formal.harness import Bug
from tests.formal.solver import Proof


def _from_planes(planes):
    """The signs' plane comes first, and then the other bits from the lowest."""
    if not planes:
        return [Const(0, 8)] * 8
    signs, *others = planes
    return [Cat(*(plane[k] for plane in others), signs[k].replicate(8))[:8] for k in range(8)]


def _from_mask(h, mask, *values):
    """Each bit of the mask that is set takes the next value, for as long as they last."""
    left, weights = Cat(values), []
    for is_set in mask:
        weights.append(Mux(is_set, left[:8], 0))
        left = h.wire(Mux(is_set, left[8:], left))
    return weights


def group_decoder(h):
    dut = h.source("memory.unpacker").GroupDecoder()
    h.place(dut)
    for code, length in enumerate(GROUP_BYTES):
        own = [dut.stored[k] for k in range(length)]
        weights = _from_planes(own) if code < SPARSE_CODE else _from_mask(h, *own)
        h.check(dut.weights.as_value() == h.past(Cat(weights), 2), h.past(dut.code == code, 2))
    h.cover(h.past(dut.code == 15, 2) & (dut.weights[7] == 7))


def window(h, *, lanes):
    source, config = h.source("memory.unpacker"), SimpleNamespace(lanes=lanes)
    source.packed_fifo_rows, source.OPEN_WEIGHT_READS = lambda _: 2, 1
    dut = source.Unpacker(config)
    inside = h.place(dut)
    packed, wanted = inside["fifo"].block.o, inside["loops"].block.o
    longest, size = len(inside.stored) // 8, len(inside.window) // 8
    codes = (inside.row_codes.word_select(k, 4) for k in range(groups_per_row(config)))
    length = sum(Array(GROUP_BYTES)[code] for code in codes)
    taken = h.wire(Mux(inside.step, length + inside.has_header * header_bytes(config), 0))
    finishes = dut.claimed & wanted.payload.final

    # `held` bytes have entered the window and belong to no row yet. The solver picks one to follow.
    held, has_ended = Signal(range(size + 1)), Signal()
    follows, ahead, value = Signal(), Signal(range(size + 1)), Signal(8)
    lane, picks = h.choice(range(lanes)), h.choice()
    h.m.d.sync += [held.eq(held - taken + lanes * inside.slides), ahead.eq(ahead - taken)]
    with h.m.If(taken > ahead):
        h.m.d.sync += follows.eq(0)
    with h.m.If(inside.slides & picks):
        byte = Mux(has_ended, 0, packed.payload.bytes.word_select(lane, 8))
        h.m.d.sync += [follows.eq(1), ahead.eq(held - taken + lane), value.eq(byte)]
    with h.m.If(fires(packed) & packed.payload.final):
        h.m.d.sync += has_ended.eq(1)
    with h.m.If(finishes):
        h.m.d.sync += [held.eq(0), follows.eq(0), has_ended.eq(0)]

    h.check(held >= longest, when=inside.step)
    h.check(inside.stored.word_select(ahead, 8) == value, inside.step & follows & (ahead < longest))
    h.check(fires(packed) | has_ended, when=inside.slides)
    is_surplus = wanted.valid & wanted.payload.final & (held >= longest)
    h.check(~has_ended & (inside.slides | is_surplus), when=fires(packed))
    h.check(has_ended, when=finishes)
    h.check(inside.step & dut.has_room, when=dut.claimed)
    h.cover(finishes & follows & (value == 1) & (ahead < taken) & h.ever(dut.claimed))

    h.lemma((inside.position + held == size) & (inside.ended == has_ended))
    h.lemma(ahead < held, when=follows)
    h.lemma(inside.window.word_select(inside.position + ahead, 8) == value, when=follows)


def _bug(name, right, wrong):
    return Bug(name, "memory.unpacker", right, wrong)


_TAKES_TOO_MUCH = _bug("takes_the_next_group_s_bytes", "Mux(is_own[k], byte, 0)", "byte")
_UNARRIVED = _bug("slides_without_a_row", " & (packed.valid | ended) & ", " & ")
_UNPADDED = _bug(
    "pads_with_the_next_stream", "Mux(ended, 0, packed.payload.bytes)", "packed.payload.bytes"
)
_HASTY = _bug("ends_before_its_stream", " & (ended | ~at_final))", ")")

PROOFS = [
    Proof("group_decoder", group_decoder, 3, 5, (_TAKES_TOO_MUCH,)),
    Proof("unpacker_8", partial(window, lanes=8), 2, 12, (_UNARRIVED, _UNPADDED)),
    Proof("unpacker_16", partial(window, lanes=16), 2, 12, (_HASTY,)),
]
