"""The RAM that holds every large memory."""

from importlib.resources import files
from typing import Any

from amaranth import ClockSignal, Instance, Module
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from .block import Block, ExportPlatform


class Ram(Block):
    """One read port and one write port, with a write enable for each of a row's `words`.

    `read_data` shows a row one cycle after `read_enable`, and then holds. Contents start
    undefined. A word that is read while it is being written is undefined too, and the other words
    of its row are not affected.

    An export instantiates `ram.v` instead, because Amaranth is slow to convert a large memory.
    """

    def __init__(self, *, rows: int, words: int = 1, word_bits: int) -> None:
        address_bits = max(1, (rows - 1).bit_length())
        super().__init__(
            {
                "read_enable": In(1),
                "read_row": In(address_bits),
                "read_data": Out(words * word_bits),
                "write_enable": In(words),
                "write_row": In(address_bits),
                "write_data": In(words * word_bits),
            }
        )
        self._rows, self._word_bits = rows, word_bits

    def elaborate(self, platform: Any) -> Module | Instance:
        if isinstance(platform, ExportPlatform):
            module, text = (
                f"{platform.prefix}_ram",
                (files(__package__) / "ram.v").read_text("utf-8"),
            )
            platform.modules[module] = text.replace("systolica_ram", module)
            return Instance(
                module,
                *(
                    ("i" if member.flow == In else "o", name, getattr(self, name))
                    for name, member in self.signature.members.items()
                ),
                i_clk=ClockSignal(),
                p_ROWS=self._rows,
                p_ROW_BITS=len(self.read_row),
                p_WORDS=len(self.write_enable),
                p_WORD_BITS=self._word_bits,
            )
        m = Module()
        m.submodules.rows = rows = Memory(shape=len(self.read_data), depth=self._rows, init=[])
        read = rows.read_port()
        write = rows.write_port(granularity=self._word_bits)
        m.d.comb += [
            read.en.eq(self.read_enable),
            read.addr.eq(self.read_row),
            self.read_data.eq(read.data),
            write.en.eq(self.write_enable),
            write.addr.eq(self.write_row),
            write.data.eq(self.write_data),
        ]
        return m
