"""The FPGAs that `synthesize` knows: how Yosys maps to each, and what each one holds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from systolica_hdl.errors import unknown

RESOURCES = {"luts": "LUTs", "ffs": "flip-flops", "dsps": "multipliers", "brams": "block RAMs"}

# ABC's default lets any path grow as deep as its module's slowest, in a model with short wires.
# `&if -t` keeps each path as shallow as it can be, and `-W` gives wires their delay in ps.
# The design never reads a word while writing it, so no logic need guard against that.
_ECP5 = """
scratchpad -set abc9.script "+&scorr;&sweep;&b;&dch -f;&if -W 700 -t -v;&mfs"
synth_ecp5 -no-rw-check -nowidelut -top {top}
"""

# The stock script, but with `abc` for `abc9`, on which Yosys 0.71 fails an assertion here.
_XC7 = """
synth_xilinx -family xc7 -flatten -noiopad -noclkbuf -top {top} -run :map_luts
opt_expr -mux_undef -noclkinv
abc -luts 2:2,3,6:5,10,20
clean
xilinx_srl -fixed -minlen 3
techmap -map +/xilinx/lut_map.v -map +/xilinx/cells_map.v -D LUT_WIDTH=6
xilinx_dffopt
opt_lut_ins -tech xilinx
clean
blackbox =A:whitebox
"""


@dataclass(frozen=True)
class Part:
    """One size of FPGA in a family, and how much of each resource it has."""

    name: str
    luts: int
    ffs: int
    dsps: int
    brams: int


_ECP5_PARTS = {"lfe5u-85f": Part("Lattice ECP5-85F", 83_640, 83_640, 156, 208)}
_XC7_PARTS = {
    "xc7a35t": Part("AMD Artix-7 35T", 20_800, 41_600, 90, 50),
    "xc7a100t": Part("AMD Artix-7 100T", 63_400, 126_800, 240, 135),
    "xc7z010": Part("AMD Zynq-7010", 17_600, 35_200, 80, 60),
    "xc7z020": Part("AMD Zynq-7020", 53_200, 106_400, 220, 140),
}


@dataclass(frozen=True, kw_only=True)
class Target:
    """A family of FPGAs, and the one of its `parts` that a design is counted against.

    `costs` maps a pattern of cell types to the resource and amount that one uses.
    """

    parts: Mapping[str, Part]
    part_number: str
    preset: str
    script: str
    costs: Mapping[str, tuple[str, float]]
    bram_bytes: int
    routed: bool = False
    board: bool = False

    @property
    def part(self) -> str:
        return self.parts[self.part_number].name

    @property
    def capacity(self) -> Mapping[str, float]:
        return {name: getattr(self.parts[self.part_number], name) for name in RESOURCES}

    def with_part(self, number: str) -> "Target":
        """The same family, counted against another part. A package and a speed grade may follow
        the part's number, as in `xc7a35ticsg324-1L`."""
        for known in self.parts:
            if str(number).lower().startswith(known):
                return replace(self, part_number=known)
        raise unknown("part", str(number), self.parts)


def _ecp5(*, board: bool) -> Target:
    return Target(
        parts=_ECP5_PARTS,
        part_number="lfe5u-85f",
        preset="ulx3s",
        script=_ECP5,
        costs={
            "LUT4": ("luts", 1),
            "CCU2C": ("luts", 2),
            "TRELLIS_DPR16X4": ("luts", 6),
            "TRELLIS_FF": ("ffs", 1),
            "MULT18X18D": ("dsps", 1),
            "DP16KD|PDPW16KD": ("brams", 1),
        },
        bram_bytes=2304,
        routed=True,
        board=board,
    )


TARGETS = {
    "ecp5-85f": _ecp5(board=False),
    "ulx3s": _ecp5(board=True),
    "xc7": Target(
        parts=_XC7_PARTS,
        part_number="xc7z020",
        preset="edge-64",
        script=_XC7,
        costs={
            r"LUT\d|INV|SRL16E|SRLC32E|RAM(32|64)X1S": ("luts", 1),
            "RAM(32|64)X1D|RAM128X1S": ("luts", 2),
            "RAM(32|64)M|RAM128X1D|RAM256X1S": ("luts", 4),
            "FD[CPRS]E": ("ffs", 1),
            "DSP48E1": ("dsps", 1),
            "RAMB18E1": ("brams", 0.5),
            "RAMB36E1": ("brams", 1),
        },
        bram_bytes=4608,
    ),
}
