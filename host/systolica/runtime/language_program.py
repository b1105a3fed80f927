"""A language model's program: several entry points, which share its weights and its cache."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from systolica_hdl.config import Config
from systolica_hdl.errors import SystolicaError
from systolica_hdl.extensions import extensions_used
from systolica_hdl.isa import WORD_BYTES, Operation, ReadScalar, Scalar, decode, encode
from systolica_hdl.topology import Topology
from systolica_sim.device import Image

from .program import POSITION_REGISTER, Binding, Layer, Program
from .slice_program import SliceProgram, retargeted
from .text import Text

ENTRIES = ("decode", "prefill", "choose", "score")
WEIGHT_FORMATS = ("int8", "int4", "bf16")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """The code's bytes from `start` to `stop`, with the fields that `Program` has for them."""

    name: str
    start: int
    stop: int
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    layers: tuple[Layer, ...]
    instruction_layers: tuple[int, ...]

    def input_segment(self, values: Mapping[str, Any]) -> bytes:
        segment = bytearray(max((binding.end for binding in self.inputs), default=0))
        for binding in self.inputs:
            binding.read(segment)[...] = np.reshape(values[binding.name], binding.shape)
        return bytes(segment)


@dataclass(frozen=True, kw_only=True)
class LanguageProgram(Program):
    """The program of a language model, for `batch` sequences of up to `context` tokens.

    | Entry | Takes | Gives |
    |---|---|---|
    | `prefill` | `prefill_tokens` tokens, from a `position` that is a multiple of that | nothing |
    | `choose` | as its `position`, one of the last prefill's tokens, from 0 | `token`, `logits` |
    | `score` | nothing | the `logits` after each of the last prefill's tokens |
    | `decode` | one token at any `position` | `token`, `logits` |

    `prefill` and `decode` add their tokens to the cache. All sequences are at the same position, so
    a shorter prompt has padding before it, and `starts` says where each begins.
    """

    entries: tuple[Entry, ...]
    text: Text
    weights: str
    context: int
    prefill_tokens: int

    @classmethod
    def of(
        cls, programs: Mapping[str, Program], constants: bytes, **rest: Any
    ) -> "LanguageProgram":
        """Join programs that have the same states, and find their constants in `constants`."""
        code, entries, first = b"", [], next(iter(programs.values()))
        for name, program in programs.items():
            code += bytes(-len(code) % (first.config.burst_beats * first.config.alignment))
            own = {key: getattr(program, key) for key in _own_fields()}
            start, code = len(code), code + program.image.code
            entries.append(Entry(name=name, start=start, stop=len(code), **own))
        keys = ("input_bytes", "output_bytes", "work_bytes")
        sizes = {key: max(getattr(each.image, key) for each in programs.values()) for key in keys}
        image = Image(code=code, constants=constants, **sizes)
        return cls(
            config=first.config, image=image, states=first.states, entries=(*entries,), **rest
        )

    def entry(self, name: str) -> Entry:
        return next(entry for entry in self.entries if entry.name == name)

    @property
    def members(self) -> "tuple[LanguageProgram, ...]":
        """The program of each chip."""
        return (self,)

    @property
    def vocabulary(self) -> int:
        return sum(chip.entry("score").outputs[0].shape[-1] for chip in self.members)

    def used_extensions(self) -> frozenset[str]:
        codes = (self.image.code[entry.start : entry.stop] for entry in self.entries)
        decoded = (located for code in codes for located in decode(code, self.config))
        return extensions_used(decoded, self.config)

    def require_plain(self, action: str) -> None:
        raise SystolicaError(f"a language model cannot be {action}; each entry, from `at`, can")

    def require_consistent(self) -> None:
        """Refuse a stored program whose entries are not those of the table above."""
        entries, batch, rows = (
            {entry.name: entry for entry in self.entries},
            self.batch,
            self.prefill_tokens,
        )
        if (
            sorted(entry.name for entry in self.entries) != sorted(ENTRIES)
            or not entries["score"].outputs
        ):
            raise SystolicaError(f"its entries must be {', '.join(ENTRIES)}; compile it again")
        vocabulary = math.prod(entries["score"].outputs[0].shape[-1:])
        given = {"position": (), "starts": (batch,)}
        chosen = {"token": (batch,), "logits": (batch, vocabulary)}
        shapes: dict[str, dict[str, tuple[int, ...]]] = {
            "prefill": given | {"tokens": (rows, batch)},
            "choose": {"position": ()} | chosen,
            "score": {"logits": (rows, batch, vocabulary)},
            "decode": given | {"tokens": (1, batch)} | chosen,
        }
        for name, entry in entries.items():
            found = [(b.name, b.shape) for b in (*entry.inputs, *entry.outputs)]
            inside = 0 <= entry.start < entry.stop <= len(self.image.code)
            aligned = entry.start % self.config.alignment == 0
            if found != [*shapes[name].items()] or not (inside and aligned) or self.context < 1:
                raise SystolicaError(f"its entry {name} is inconsistent; compile it again")

    def at(self, name: str, position: int = 0) -> Program:
        """One entry as a plain program in which the position is a constant. Its loops then have
        known counts, so the checker and the timing model can follow them."""
        entry = self.entry(name)
        code = bytearray(self.image.code[entry.start : entry.stop])
        if any(binding.name == "position" for binding in entry.inputs):
            read = ReadScalar(POSITION_REGISTER)
            found = (x.pc for x in decode(bytes(code), self.config) if x.instruction == read)
            if (pc := next(found, None)) is None:
                raise SystolicaError(f"the entry {name} does not read its position")
            word = encode(
                [Scalar(Operation.ADD, POSITION_REGISTER, immediate=position)], self.config
            )
            code[pc * WORD_BYTES : (pc + 1) * WORD_BYTES] = word
        shared = {field.name: getattr(self, field.name) for field in fields(Program)}
        own = {key: getattr(entry, key) for key in _own_fields()}
        return replace(Program(**shared | own), image=replace(self.image, code=bytes(code)))


@dataclass(frozen=True, kw_only=True)
class LanguageSlice(LanguageProgram):
    """A language model on a slice. Its own fields are chip 0's.

    All chips take the same inputs and give the same `token`. Each gives its part of the `logits`.
    """

    topology: Topology
    chips: tuple[LanguageProgram, ...]

    @classmethod
    def joining(cls, chips: Sequence[LanguageProgram], topology: Topology) -> "LanguageSlice":
        first = {field.name: getattr(chips[0], field.name) for field in fields(LanguageProgram)}
        return cls(**first, topology=topology, chips=tuple(chips))

    @property
    def members(self) -> tuple[LanguageProgram, ...]:
        return self.chips

    @property
    def chip_count(self) -> int:
        return len(self.chips)

    def used_extensions(self) -> frozenset[str]:
        return frozenset().union(*(chip.used_extensions() for chip in self.chips))

    def for_target(self, chip: Config) -> Self:
        whole = super().for_target(chip)
        return replace(whole, chips=retargeted(self.chips, whole))

    def at(self, name: str, position: int = 0) -> Program:
        """Its states are left out, since each chip's caches have other heads."""
        chips = [replace(chip.at(name, position), states=()) for chip in self.chips]
        firsts = itertools.accumulate(
            (c.entry("score").outputs[0].shape[-1] for c in self.chips), initial=0
        )
        starts = [
            {"outputs": [(0, first * (y.name == "logits")) for y in chip.outputs]}
            for chip, first in zip(chips, firsts, strict=False)
        ]
        macs = Counter[str]()
        for chip in chips:
            macs.update({layer.name: layer.macs for layer in chip.layers})
        layers = tuple(replace(layer, macs=macs[layer.name]) for layer in chips[0].layers)
        summary = "the chips share out the heads, the feed-forward columns and the vocabulary"
        return SliceProgram.of(chips, self.topology, starts, layers=layers, summary=summary)


def _own_fields() -> list[str]:
    """The fields of `Program` that each entry has for itself."""
    return [field.name for field in fields(Entry) if field.name in Program.__dataclass_fields__]
