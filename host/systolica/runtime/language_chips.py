"""A language model's program, loaded on one chip or on a slice of some back end."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from systolica_hdl.isa import Segment
from systolica_sim.backends import open_device, open_slice
from systolica_sim.device import Counters, Device
from systolica_sim.slices import SliceDevice

from .language_program import LanguageProgram, LanguageSlice
from .slice_program import slice_measurement


class LanguageChips:
    def __init__(self, program: LanguageProgram, backend: str) -> None:
        self._whole: Device | SliceDevice
        if isinstance(program, LanguageSlice):
            self._whole = open_slice(program.target, program.topology, backend)
        else:
            self._whole = open_device(program.target, backend)
        devices = self._whole.chips if isinstance(self._whole, SliceDevice) else [self._whole]
        self._chips = list(zip(devices, program.members, strict=True))
        for device, member in self._chips:
            device.load(member.image)

    def run(self, name: str, inputs: Mapping[str, Any]) -> Counters | None:
        """Run an entry. On a slice, the counters are chip 0's until all chips are done."""
        for device, member in self._chips:
            entry = member.entry(name)
            device.enter(range(entry.start, entry.stop))
            device.write(Segment.INPUT, entry.input_segment(inputs))
        whole = self._whole
        measurement = (
            slice_measurement(whole.run()) if isinstance(whole, SliceDevice) else whole.run()
        )
        return measurement.counters if measurement else None

    def outputs(self, name: str) -> dict[str, np.ndarray]:
        """What the last run, of this entry, gave."""
        parts: dict[str, list[np.ndarray]] = {}
        for device, member in self._chips:
            segment = device.read(Segment.OUTPUT)
            for binding in member.entry(name).outputs:
                parts.setdefault(binding.name, []).append(binding.read(segment))
        return {
            key: np.concatenate(each, -1) if key == "logits" else each[0]
            for key, each in parts.items()
        }

    def take_cache(self, other: "LanguageChips") -> None:
        for (device, _), (source, _) in zip(self._chips, other._chips, strict=True):
            device.write(Segment.WORK, source.read(Segment.WORK))

    def first_difference(self, other: "LanguageChips", name: str) -> str | None:
        """The first state, or output of this entry, whose bits differ."""
        pairs = zip(self._chips, other._chips, strict=True)
        for number, ((device, member), (twin, _)) in enumerate(pairs):
            tensors = {Segment.WORK: member.states, Segment.OUTPUT: member.entry(name).outputs}
            for segment, bindings in tensors.items():
                ours, theirs = device.read(segment), twin.read(segment)
                for x in bindings:
                    if ours[x.offset : x.end] != theirs[x.offset : x.end]:
                        return f"{x.name!r} of chip {number}" if self._chips[1:] else repr(x.name)
        return None

    def close(self) -> None:
        self._whole.close()
