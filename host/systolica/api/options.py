"""The options of the public functions and of the commands, in one object.

To add an option, give `Options` a field, and give a keyword of the same name to each function or
command that takes it. `Options.from_keywords` picks it up, and nothing forwards it by hand.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, Self

from numpy.typing import ArrayLike

from systolica_hdl.config import ConfigSource
from systolica_hdl.errors import SystolicaError
from systolica_sim.device import MAX_CYCLES
from systolica_sim.slices import LinkErrors

from ..files.outputs import PathSource
from ..runtime.mesh import Mesh, Partitions, SliceSource
from ..runtime.program import require_batch

Sizes = Mapping[str, int]
"""The sizes of a model's symbolic axes, by name."""

Constants = Mapping[str, ArrayLike | PathSource]
"""Inputs of a model that are held at a value, by name: a number, an array or a `.npy` file."""

Taps = Sequence[str | int] | bool
"""Layers whose outputs a program also returns: by name or by number, or True for all of them."""

OnProgress = Callable[[str, float | None], None]
"""Called with the current activity and, if it is known, the fraction of it that is done."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The docstrings of `compile` and `run` say what each option means."""

    # Importing a model: see `loading.load_graph`.
    sizes: Sizes | None = None
    constants: Constants | None = None
    output_tensors: Sequence[str] | None = None

    # A language model: see `language.prepare`.
    weights: str | None = None
    context: int | None = None

    # Compiling it: see `compiling.build_program`.
    config: ConfigSource | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    batch: int | None = None
    slice: SliceSource | None = None
    partitions: Partitions | None = None
    taps: Taps = ()
    on_pass: Callable[[str, str], None] | None = None

    # Running the program: see `session.Runner` and `running.run_program`.
    backend: str | None = None
    port: PathSource | None = None
    carry_state: bool = False
    check: bool = False
    vcd: PathSource | None = None
    vcd_cycles: Sequence[int] | None = None
    vcd_layer: str | int | None = None
    switching: bool = False
    link_errors: LinkErrors | None = None
    stall_seed: int | None = None
    max_cycles: int = MAX_CYCLES
    on_progress: OnProgress | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """The options among a function's `locals()`. One that is None gets its default."""
        names = (each.name for each in fields(cls))
        return cls(**{name: keywords[name] for name in names if keywords.get(name) is not None})

    def __post_init__(self) -> None:
        """Refuse options that contradict each other, before any slow work starts."""
        if self.batch is not None:
            require_batch(self.batch)
        if self.context is not None and not (
            isinstance(self.context, Integral) and self.context > 0
        ):
            raise SystolicaError(f"a context is 1 or more tokens, not {self.context!r}")
        if self.slice is None and self.partitions is not None:
            raise SystolicaError("partitions need chips to lie on; give a slice too")
        if self.switching and self.backend in ("golden", "serial"):
            raise SystolicaError(
                "switching is counted in a simulator; choose amaranth or verilator"
            )
        self._check_waveform()
        if self.backend == "golden" and (self.check or self.vcd):
            wanted = "a check against the golden model" if self.check else "a waveform"
            raise SystolicaError(f"{wanted} needs an RTL back end: amaranth or verilator")

    def _check_waveform(self) -> None:
        parts = (self.vcd_cycles is not None) + (self.vcd_layer is not None)
        if parts and not self.vcd:
            raise SystolicaError("a window of cycles or a layer is for a waveform; give --vcd too")
        if parts > 1:
            raise SystolicaError("a waveform holds a window of cycles or a layer, not both")
        if self.switching and (parts or str(self.vcd).lower().endswith(".fst")):
            raise SystolicaError("switching is counted in a whole VCD file; ask for that or none")
        if self.vcd_cycles is not None and not self.waveform_cycles:
            raise SystolicaError(
                f"a waveform's cycles are a first one from 0 up and a later end, such as 100:300, "
                f"not {self.vcd_cycles!r}"
            )

    @property
    def waveform_cycles(self) -> range | None:
        """`vcd_cycles`, which is a range or its two ends, as a range."""
        match self.vcd_cycles:
            case range(start=start, stop=stop):
                return range(start, stop) if start >= 0 else None
            case (first, end) if isinstance(first, Integral) and isinstance(end, Integral):
                return range(int(first), int(end)) if int(first) >= 0 else None
        return None

    @property
    def mesh(self) -> Mesh | None:
        """The chips of the slice, or None if there is only one chip."""
        mesh = None if self.slice is None else Mesh.of(self.slice)
        return mesh if mesh and mesh.size > 1 else None

    def for_compiling(self) -> Self:
        """Only those that say what is compiled, but for the chip and the batch."""
        kept = ("sizes", "constants", "output_tensors", "weights", "context", "slice", "partitions")
        return type(self)(**{name: getattr(self, name) for name in (*kept, "taps")})

    def report_progress(self, activity: str, fraction: float | None = None) -> None:
        if self.on_progress:
            self.on_progress(activity, fraction)
