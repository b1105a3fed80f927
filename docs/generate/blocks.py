"""Each block's ports, and timing diagrams that are sampled from the RTL as it runs `tour.s`."""

import inspect
import re
from functools import cache, reduce
from pathlib import Path
from typing import Any

from amaranth import Shape, Value
from amaranth.lib import wiring

import systolica
from systolica_hdl.parts.block import Block
from systolica_sim.rtl.amaranth_backend import AmaranthChip
from systolica_sim.rtl.slices import AmaranthSlice
from tests.support.fuzz.legal import Loopback

from .tables import table

_FOLDER = Path(__file__).parents[1] / "blocks"
_TIMING = re.compile(r"<!-- generated: timing (\S+) \d+ (.*?)-->", re.DOTALL)


class _Sampled(AmaranthChip):
    """Keeps the value of each of `probes` in every cycle."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.probes: dict[tuple[str, str], Value] = {}
        self.samples: list[dict[tuple[str, str], int]] = []

    def block(self, path: str) -> Block:
        top = self._simulator._design.fragment
        fragment = reduce(lambda parent, name: parent.find_subfragment(name), path.split("."), top)
        return next(origin for origin in fragment.origins if isinstance(origin, Block))

    async def _tick(self, ctx: Any) -> None:
        self.samples.append({key: ctx.get(probe) for key, probe in self.probes.items()})
        await super()._tick(ctx)


class _SampledSlice(AmaranthSlice):
    chip_type = _Sampled


def _member(port: Any, name: str) -> Any:
    """An attribute, an item, or bits such as `0:8`."""
    if ":" in name:
        return port[slice(*map(int, name.split(":")))]
    return port[int(name)] if name.isdecimal() else getattr(port, name)


@cache
def _tour() -> _Sampled:
    program = systolica.compile(_FOLDER / "tour.s")
    with _SampledSlice(program.target, Loopback()) as machine:
        (chip,) = machine.chips
        for page in _FOLDER.glob("*.md"):
            for path, signals in _TIMING.findall(page.read_text(encoding="utf-8")):
                for name in signals.replace("@", " ").split():
                    probe = reduce(_member, name.split("."), chip.block(path))
                    chip.probes[path, name] = Value.cast(probe)
        chip.read_register("identity")
        chip.load(program.image)
        machine.run()
    return chip


def _kind(member: wiring.Member) -> str:
    if member.is_port:
        kind = str(Shape.cast(member.shape).width)
    elif "payload" in (members := member.signature.members):
        kind = f"{'stream' if 'ready' in members else 'flow'} of {_kind(members['payload'])}"
    else:
        kind = ", ".join(f"`{name}`" for name in members) if len(members) < 6 else "several"
    return "".join(f"{count} × " for count in member.dimensions) + kind


def ports(path: str, old: str) -> str:
    """The block's docstring and ports. What a port means is kept from the `old` table."""
    block, meanings = _tour().block(path), dict(re.findall(r"^\| `(\w+)` .*\| (.*) \|$", old, re.M))
    source = f"hdl/{type(block).__module__.replace('.', '/')}.py"
    rows = [
        (f"`{name}`", member.flow.name.lower(), _kind(member), meanings[name])
        for name, member in block.signature.members.items()
    ]
    return "\n\n".join(
        [
            f"[`{type(block).__name__}`](../../{source}): {inspect.getdoc(block)}",
            table(("Port", "Way", "Bits", "Meaning"), rows),
        ]
    )


def timing(path: str, cycles: str, *signals: str) -> str:
    """From the cycle before the first signal first rises. `a@b` shows a while b is high."""
    chip = _tour()
    first = next(k for k, sample in enumerate(chip.samples) if sample[path, signals[0]]) - 1
    shown = chip.samples[first:][: int(cycles)]
    rows = {"cycle": "".join(f"{cycle:<3}" for cycle in range(-1, len(shown) - 1))}
    for signal in signals:
        name, _, when = signal.partition("@")
        values = [sample[path, name] for sample in shown]
        if len(chip.probes[path, name]) == 1 and not when:
            edges = zip([values[0], *values], values, strict=False)
            rows[name] = "".join(("___", "╱▔▔", "╲__", "▔▔▔")[2 * old + new] for old, new in edges)
        else:
            valid = [not when or sample[path, when] for sample in shown]
            rows[name] = "".join(
                f"{v if ok else '':<3}" for v, ok in zip(values, valid, strict=True)
            )
    width = max(map(len, rows)) + 2
    lines = (f"{name:<{width}}{row}".rstrip() for name, row in rows.items())
    return "\n".join(["```text", *lines, "```"])
