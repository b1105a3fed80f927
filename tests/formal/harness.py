# amaranth: UnusedElaboratable=no
"""The parts of a proof: claims, a view into a block, and models that several proofs share."""

import importlib
import inspect
import types
from dataclasses import dataclass

from amaranth import Array, Cat, Const, Module, Mux, ResetSignal, Signal, Value
from amaranth.asserts import AnyConst, AnySeq, Initial
from amaranth.hdl import Assert, Assume, Cover, Fragment
from amaranth.lib.wiring import In

from systolica_hdl.parts.block import Block
from systolica_hdl.parts.ram import Ram


@dataclass(frozen=True)
class Bug:
    """A change to the text of one module of `systolica_hdl`."""

    name: str
    module: str
    right: str
    wrong: str


class Harness:
    """A design under proof. It powers up in any state, with a reset that may return at any time.

    A planted bug must break a `check`. Lemmas are left out then, as they only restate the design.
    """

    def __init__(self, bug=None):
        self.m, self._bug = Module(), bug
        self.m.d.comb += Assume(~Initial() | ResetSignal())

    def source(self, name):
        """A private copy of a module of `systolica_hdl`, with the bug if it belongs there."""
        real = importlib.import_module(f"systolica_hdl.{name}")
        text, bug = inspect.getsource(real), self._bug
        if bug and bug.module == name:
            assert text.count(bug.right) == 1, f"{name} must hold this text once: {bug.right}"
            text = text.replace(bug.right, bug.wrong)
        copy = types.ModuleType(real.__name__)
        copy.__package__ = real.__package__
        exec(compile(text, real.__file__, "exec"), vars(copy))
        if "Ram" in vars(copy):
            copy.Ram = WorstRam
        return copy

    def place(self, block, name="dut"):
        """Add `block` and return its insides. Inputs are arbitrary unless driven afterwards."""
        ports = [(member, Value.cast(port)) for _, member, port in block.signature.flatten(block)]
        self.m.d.comb += [port.eq(AnySeq(len(port))) for member, port in ports if member.flow == In]
        self.m.submodules[name] = fragment = Fragment.get(block, None)
        return Inside(fragment)

    def _claim(self, kind, condition, when):
        with self.m.If(~ResetSignal() & when):
            self.m.d.comb += kind(condition, src_loc_at=2)

    def assume(self, condition, when=1):
        self._claim(Assume, condition, when)

    def check(self, condition, when=1):
        self._claim(Assert, condition, when)

    def lemma(self, condition, when=1):
        """An invariant that induction needs. It is proved along with the checks."""
        if not self._bug:
            self._claim(Assert, condition, when)

    def hint(self, condition):
        """Where to look for a planted bug, to save time. No proof assumes it."""
        if self._bug:
            self.assume(condition)

    def cover(self, condition):
        self._claim(Cover, condition, 1)

    def wire(self, value):
        """`value`, built only once however often it is used."""
        wire = Signal(Value.cast(value).shape(), src_loc_at=1)
        self.m.d.comb += wire.eq(value)
        return wire

    def constant(self, shape):
        """A value that the solver chooses once."""
        constant = Signal(shape, src_loc_at=1)
        self.m.d.comb += constant.eq(AnyConst(len(Value.cast(constant))))
        return constant

    def choice(self, shape=1):
        """A value that the solver chooses anew in each cycle."""
        choice = Signal(shape, src_loc_at=1)
        self.m.d.comb += choice.eq(AnySeq(len(choice)))
        return choice

    def past(self, value, cycles=1):
        """`value` as it was `cycles` ago, or 0 if there has been a reset since."""
        for _ in range(cycles):
            earlier = Signal(Value.cast(value).shape(), src_loc_at=1)
            self.m.d.sync += earlier.eq(value)
            value = earlier
        return value

    def ever(self, condition):
        """Whether `condition` held in an earlier cycle."""
        seen = Signal(src_loc_at=1)
        self.m.d.sync += seen.eq(seen | condition)
        return seen

    def count(self, bits, up, down=0):
        count = Signal(bits, src_loc_at=1)
        self.m.d.sync += count.eq(count + up - down)
        return count

    def assume_held(self, valid, ready, payload):
        self.assume(valid & (payload == self.past(payload)), when=self.past(valid & ~ready))

    def check_held(self, valid, ready, payload):
        """What is offered stays offered and unchanged until it is taken."""
        self.check(valid & (payload == self.past(payload)), when=self.past(valid & ~ready))


class Inside:
    """An elaborated block: `.name` is one of its own signals, and `["name"]` a submodule."""

    def __init__(self, fragment):
        self.fragment = fragment

    @property
    def block(self):
        return self.fragment.origins[0]

    def __getitem__(self, name):
        parts = {part_name: part for part, part_name, _ in self.fragment.subfragments}
        return Inside(parts[name])

    def __getattr__(self, name):
        fragments = [self.fragment, *(part for part, *_ in self.fragment.subfragments)]
        blocks = [part.origins[0] for part in fragments if part.origins]
        ports = [
            Value.cast(port)
            for block in blocks
            if isinstance(block, Block)
            for *_, port in block.signature.flatten(block)
        ]
        found = [
            signal
            for statements in self.fragment.statements.values()
            for signal in statements._lhs_signals()
            if signal.name == name and not any(signal is port for port in ports)
        ]
        assert len(found) == 1, f"{type(self.block).__name__} has {len(found)} signals named {name}"
        return found[0]


class WorstRam(Ram):
    """The least that `Ram` promises: a word that is read while being written can be anything."""

    def elaborate(self, platform):
        m = Module()
        bits, width = self._word_bits, len(self.read_data)
        self.rows = Array(Signal(width, name=f"row{k}", reset_less=True) for k in range(self._rows))
        output = Signal(width, reset_less=True)
        m.d.comb += self.read_data.eq(output)
        with m.If(self.read_enable):
            m.d.sync += output.eq(self.rows[self.read_row])
        for word, enable in enumerate(self.write_enable):
            written = self.write_data.word_select(word, bits)
            for k, row in enumerate(self.rows):
                with m.If(enable & (self.write_row == k)):
                    m.d.sync += row.word_select(word, bits).eq(written)
            with m.If(enable & self.read_enable & (self.read_row == self.write_row)):
                m.d.sync += output.word_select(word, bits).eq(AnySeq(bits))
        return m


class Ledger:
    """What has entered and not yet left, oldest first. It checks that neither end overruns."""

    def __init__(self, h, depth, push, payload, pop):
        self._h, payload = h, Value.cast(payload)
        self.count = h.count(range(depth + 2), push, pop)
        self.entries = Array(Signal(len(payload), name=f"entry{k}") for k in range(depth))
        self.head, self.any = self.entries[0], self.count != 0
        for k, entry in enumerate(self.entries):
            with h.m.If(push & (self.count - pop == k)):
                h.m.d.sync += entry.eq(payload)
            with h.m.Elif(pop):
                h.m.d.sync += entry.eq(self.entries[min(k + 1, depth - 1)])
        h.check(self.count <= depth)
        h.check(self.any, when=pop)

    @property
    def slots(self):
        return [(k < self.count, entry) for k, entry in enumerate(self.entries)]

    def lies_in(self, slots, skipped=0):
        """The lemma that `slots` hold the ledger, but for the first `skipped` entries."""
        position = Value.cast(skipped)
        for used, payload in slots:
            self._h.lemma(payload == self.entries[position], when=used)
            position = self._h.wire(position + used)[: len(self.count) + 2]
        self._h.lemma(position == self.count)


def skid_slots(h, skid):
    """A `Skid`'s places as (used, payload), oldest first."""
    h.lemma(skid.block.o.valid | skid.spare_empty)
    return [(skid.block.o.valid, Value.cast(skid.block.o.payload)), (~skid.spare_empty, skid.spare)]


def fifo_slots(h, fifo):
    """A `Fifo`'s places as (used, payload), oldest first."""
    ring, output = fifo["fifo"], fifo.block.o
    memory = ring["storage"]
    depth = memory.block.depth
    buffered = depth < ring.block.depth
    level = ring.inner_level if buffered else ring.level
    h.lemma((level <= depth) & (ring.consume < depth))
    if not buffered:
        h.lemma((fifo.has_room == (level < depth)) & (fifo.has_payload == (level > 0)))
    h.lemma(ring.produce == wrapped(ring.consume + level, depth))
    slots = [(output.valid, Value.cast(output.payload))] if buffered else []
    for k in range(depth):
        payload = Signal(ring.block.width)
        row = h.wire(wrapped(ring.consume + k, depth))[: len(ring.consume)]
        memory.fragment.read_port(
            domain="comb", addr=row, data=payload, en=Const(1), transparent_for=()
        )
        slots.append((k < level, payload))
    return slots


def wrapped(index, depth):
    """`index % depth`, for an index below twice the depth."""
    return Mux(index >= depth, index - depth, index).as_unsigned()


class Channel:
    """One of an AXI bus's five channels, seen as a stream."""

    def __init__(self, bus, prefix):
        members = {name[len(prefix) :]: getattr(bus, name) for name in bus.signature.members
                   if name.startswith(prefix)}  # fmt: skip
        self.valid, self.ready = members.pop("valid"), members.pop("ready")
        self.payload, self.moves = Cat(members.values()), self.valid & self.ready
