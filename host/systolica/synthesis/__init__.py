"""From a configuration to an FPGA's cells, a routed clock and a bitstream, with open tools."""

from dataclasses import dataclass
from pathlib import Path

from systolica_hdl.config import Config, ConfigSource, load_config
from systolica_hdl.errors import SystolicaError, unknown
from systolica_hdl.export import TOP, to_verilog, verilog

from ..api.options import OnProgress
from ..files.outputs import Outputs, PathSource, exclusive, protecting_inputs
from .mapping import Usage, map_design
from .routing import ROUTED, Timing, route
from .targets import RESOURCES, TARGETS, Target
from .tools import require_tools, run_tool

BITSTREAM = "systolica.bit"
_PRODUCT_SUFFIXES = (".v", ".ys", ".json", ".lpf", ".config", ".log", ".bit")
_MAX_OVERSIZE = 8
"""A design that needs this many times what its part has is not even counted: that takes hours."""


@dataclass(frozen=True, kw_only=True)
class Synthesis:
    """What Yosys counted in each block and, after routing, the clock and the bitstream."""

    target: Target
    blocks: dict[str, Usage]
    timing: Timing | None = None
    clock_mhz: float | None = None
    bitstream: Path | None = None

    @property
    def total(self) -> Usage:
        return {name: sum(usage[name] for usage in self.blocks.values()) for name in RESOURCES}

    @property
    def fits(self) -> bool:
        return not _shortfall(self.total, self.target)

    def require_fit(self) -> None:
        """Raise an error that names each resource of which the part has too little."""
        _require_fit(self.total, self.target)

    def stats(self) -> dict[str, object]:
        """The figures as plain values, for JSON."""
        routed = {"fmax_mhz": self.timing.fmax_mhz} if self.timing else {}
        part = {"part": self.target.part_number, "fits": self.fits}
        return {**self.total, **routed, **part, "blocks": self.blocks}


@protecting_inputs()
def synthesize(
    target: str,
    config: ConfigSource | None = None,
    folder: PathSource | None = None,
    *,
    part: str | None = None,
    must_fit: bool = True,
    routing: bool = True,
    seed: int = 1,
    on_progress: OnProgress | None = None,
) -> Synthesis:
    """Build the chip for one of `TARGETS`, leaving logs and products in `folder`.

    `config` is by default the target's own preset, and `folder` is `build/TARGET`. `part`
    chooses among the target's `parts`. A design that does not fit is refused, unless `must_fit` is
    false: then it is counted and not routed. A bitstream whose clock is faster than its routing is
    refused too.
    """
    if target not in TARGETS:
        raise unknown("target", target, TARGETS)
    fpga, folder = TARGETS[target], Path(folder or Path("build", target))
    if part is not None:
        fpga = fpga.with_part(part)
    config = load_config(config or fpga.preset)
    require_tools()
    memory_bytes = config.buffer_bytes + 4 * config.lanes * config.accumulator_rows
    least: Usage = {"dsps": config.cells, "brams": memory_bytes // fpga.bram_bytes}
    if must_fit or any(used > _MAX_OVERSIZE * fpga.capacity[name] for name, used in least.items()):
        _require_fit(least, fpga)
    with exclusive(folder):
        report = on_progress or (lambda *_: None)
        report("exporting Verilog", None)
        design = _design(config, fpga)
        result = build_design(fpga, TOP, *design, folder, seed if routing else None, report)
    if must_fit:
        result.require_fit()
    return result


def build_design(
    fpga: Target,
    top: str,
    text: str,
    constraints: str | None,
    clock_mhz: float,
    folder: Path,
    seed: int | None,
    on_progress: OnProgress,
) -> Synthesis:
    """Map the Verilog `text` in `folder` and, given the placer's `seed`, route it if it fits."""
    for path in folder.iterdir():  # the tools write in place
        if path.suffix in _PRODUCT_SUFFIXES:
            Outputs().claim(path)
    (folder / BITSTREAM).unlink(missing_ok=True)
    (folder / f"{top}.v").write_text(text, encoding="utf-8")
    on_progress("mapping with Yosys", None)
    mapped = Synthesis(target=fpga, blocks=map_design(folder / f"{top}.v", top, fpga))
    if seed is None or not (fpga.routed and mapped.fits):
        return mapped

    on_progress("placing and routing with nextpnr", None)
    timing = route(folder, clock_mhz=clock_mhz, constraints=constraints, seed=seed)
    if not fpga.board:
        return Synthesis(target=fpga, blocks=mapped.blocks, timing=timing)
    if timing.fmax_mhz < clock_mhz:
        raise SystolicaError(
            f"the design routed at {timing.fmax_mhz:.1f} MHz, under its clock of {clock_mhz:.1f}, "
            f"so no bitstream was made; try another --seed, or a lower --set clock_mhz. "
            f"The critical path ends at {timing.critical_path[-1][1]}"
        )
    with Outputs() as staging:
        staged = staging.file(folder / BITSTREAM).relative_to(folder.resolve())
        run_tool("ecppack", "--compress", ROUTED, str(staged), folder=folder)
    return Synthesis(
        target=fpga,
        blocks=mapped.blocks,
        timing=timing,
        clock_mhz=clock_mhz,
        bitstream=folder / BITSTREAM,
    )


def _design(config: Config, fpga: Target) -> tuple[str, str | None, float]:
    """The Verilog, its pin constraints if it has pins, and its clock."""
    if not fpga.board:
        return verilog(config), None, config.clock_mhz
    from systolica_hdl.boards.ulx3s import CONSTRAINTS, Ulx3s, pll_settings

    return to_verilog(Ulx3s(config), TOP), CONSTRAINTS, pll_settings(config.clock_mhz).mhz


def _shortfall(usage: Usage, fpga: Target) -> Usage:
    """The part of `usage` that exceeds what the FPGA has."""
    return {name: used for name, used in usage.items() if used > fpga.capacity[name]}


def _require_fit(usage: Usage, fpga: Target) -> None:
    remedies = {"brams": "buffer_bytes or accumulator_rows"}
    complaints = [
        f"needs at least {used:,g} {RESOURCES[name]} and the {fpga.part} has "
        f"{fpga.capacity[name]:,}; lower {remedies.get(name, 'array_size')}"
        for name, used in _shortfall(usage, fpga).items()
    ]
    if complaints:
        raise SystolicaError("the design " + ". It ".join(complaints))
