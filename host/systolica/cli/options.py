"""The options that several commands share, and their conversion to the API's `Options`."""

import tomllib
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from systolica_hdl.config import DEFAULT_PRESET, Config, load_config
from systolica_hdl.errors import SystolicaError

if TYPE_CHECKING:
    from ..api.options import Options


class BackendName(StrEnum):
    GOLDEN = "golden"
    AMARANTH = "amaranth"
    VERILATOR = "verilator"


class DeviceName(StrEnum):
    """The simulators, and a board."""

    GOLDEN = BackendName.GOLDEN
    AMARANTH = BackendName.AMARANTH
    VERILATOR = BackendName.VERILATOR
    SERIAL = "serial"


ConfigName = Annotated[
    str | None,
    Option(
        "--config",
        metavar="NAME|FILE.toml",
        help=f"The hardware. Default: what a program was built for, else {DEFAULT_PRESET}.",
    ),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a config key. Repeats.")
]
InputFiles = Annotated[
    list[Path] | None,
    Option(
        "--input",
        "-i",
        metavar="FILE",
        help="A .npy or .npz file whose leading axis counts examples, or a picture. "
        "Repeats, for each of the model's inputs or for several pictures.",
    ),
]
Batch = Annotated[
    int | None,
    Option(
        min=1,
        metavar="B",
        help="Examples in one run of the chip, which share each weight fetch. "
        "Default: what a program was built for, else 1.",
    ),
]
Sizes = Annotated[
    list[str] | None,
    Option(
        "--size",
        metavar="NAME=N",
        help="A symbolic size of an ONNX model that no --input gives. Repeats.",
    ),
]
Constants = Annotated[
    list[str] | None,
    Option(
        "--constant",
        metavar="NAME=VALUE",
        help="Hold an input of the model at a number, a list such as [1,2], or a .npy file. "
        "Repeats.",
    ),
]
OutputTensors = Annotated[
    list[str] | None,
    Option("--output-tensor", metavar="NAME", help="End the model at this tensor. Repeats."),
]
Weights = Annotated[
    str | None,
    Option(
        metavar="int8|int4|bf16",
        help="How a language model's weights are stored. Default: int8.",
    ),
]
Context = Annotated[
    int | None,
    Option(
        min=1,
        metavar="TOKENS",
        help="The tokens that a language model's cache holds. Default: 2048. For an estimate, the "
        "length of the prompt, after which one token is decoded. Default: 128.",
    ),
]
SliceName = Annotated[
    str | None,
    Option("--slice", metavar="2x4|v5litepod-8", help="Run on several chips, which get links."),
]
Wrap = Annotated[bool, Option("--wrap", help="Close a slice's short axes into rings too.")]
Shards = Annotated[
    list[str] | None,
    Option(
        "--shard",
        metavar="NAME=AXIS,AXIS",
        help="Split an input, an output or layers' weights over the slice's axes: data, model, "
        "data+model or none. Repeats. Default: the compiler chooses.",
    ),
]
CarryState = Annotated[
    bool,
    Option("--carry-state", help="Start each example from the state that the last one left."),
]
Backend = Annotated[
    DeviceName | None,
    Option(case_sensitive=False, help="Default: verilator when it is present, else amaranth."),
]
Port = Annotated[
    str | None,
    Option(
        metavar="DEVICE",
        help="The board's serial port, for --backend serial. A model is compiled for that board.",
    ),
]
Vcd = Annotated[
    Path | None,
    Option(
        "--vcd",
        "--waveform",
        metavar="FILE.vcd|FILE.fst",
        help="Write a waveform, and beside it views for GTKWave and Surfer.",
    ),
]
VcdCycles = Annotated[
    str | None, Option(metavar="FIRST:END", help="Keep only these cycles in the waveform.")
]
VcdLayer = Annotated[
    str | None, Option(metavar="LAYER", help="Keep only this layer's, by name or number.")
]
Stats = Annotated[Path | None, Option(metavar="FILE.json", help="Write the figures, for scripts.")]
Check = Annotated[
    bool,
    Option("--check", help="Compare with the golden model, and name what differs first."),
]
PrintIr = Annotated[bool, Option("--print-ir", help="Print the IR after each compiler pass.")]


def parse_options(arguments: Mapping[str, Any], **overrides: Any) -> "Options":
    """The API's options, from a command's `locals()`.

    An argument becomes the option of the same name. Those that are typed as text are parsed here.
    """
    from ..api.options import Options
    from .console import print_pass

    given = arguments.get
    parsed = {
        "settings": parse_settings(given("settings")),
        "sizes": _parse_sizes(given("sizes")),
        "constants": _parse_constants(given("constants")),
        **_parse_slice(given("slice"), given("wrap", False), given("shards")),
        "vcd_cycles": _parse_cycles(given("vcd_cycles")),
        "on_pass": print_pass if given("print_ir") else None,
    }
    return Options.from_keywords({**arguments, **parsed, **overrides})


def parse_settings(settings: list[str] | None) -> dict[str, object]:
    """`--set`'s values, which are written as in a TOML file."""
    values: dict[str, object] = {}
    for setting in settings or ():
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise SystolicaError(f"--set takes KEY=VALUE, not {setting!r}")
        key = key.lower()
        try:
            values[key] = tomllib.loads(f"value = {text.lower()}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = text  # the config says what the key takes
    return values


def _parse_cycles(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    ends = [part.strip().replace(",", "").replace("_", "") for part in text.split(":")]
    if len(ends) != 2 or not all(map(str.isdecimal, ends)):
        raise SystolicaError(f"--vcd-cycles takes FIRST:END, such as 100:300, not {text!r}")
    return int(ends[0]), int(ends[1])


def _parse_sizes(sizes: list[str] | None) -> dict[str, int]:
    values = {}
    for size in sizes or ():
        name, _, number = (part.strip() for part in size.rpartition("="))
        if not (name and number.isdecimal()):
            raise SystolicaError(f"--size takes NAME=N, not {size!r}")
        values[name] = int(number)
    return values


def _parse_constants(constants: list[str] | None) -> dict[str, object]:
    values: dict[str, object] = {}
    for constant in constants or ():
        name, _, text = (part.strip() for part in constant.partition("="))
        if not (name and text):
            raise SystolicaError(f"--constant takes NAME=VALUE, not {constant!r}")
        try:
            is_file = text.lower().endswith(".npy")
            values[name] = Path(text) if is_file else tomllib.loads(f"x = {text.lower()}")["x"]
        except tomllib.TOMLDecodeError:
            values[name] = None
        if not isinstance(values[name], int | float | list | Path):
            raise SystolicaError(
                f"--constant {name} takes a number, true or false, a list such as [1,2], or a "
                f".npy file, not {text!r}"
            )
    return values


def _parse_slice(name: str | None, wrap: bool, shards: list[str] | None) -> dict[str, Any]:
    """The options `slice` and `partitions`, from `--slice`, `--wrap` and `--shard`."""
    from ..runtime.mesh import Mesh

    if name is None and (wrap or shards):
        raise SystolicaError("--wrap and --shard need --slice")
    partitions = {}
    for shard in shards or ():
        tensor, _, spec = (part.strip() for part in shard.rpartition("="))
        if not tensor:
            raise SystolicaError(f"--shard takes NAME=AXIS,AXIS, not {shard!r}")
        entries = (entry.replace("+", " ").split() for entry in spec.lower().split(","))
        partitions[tensor] = [None if names == ["none"] else names for names in entries]
    mesh = None if name is None else Mesh(name, wrap=wrap)
    return {"slice": mesh, "partitions": partitions or None}


def chosen_config(name: str | None, settings: list[str] | None) -> Config:
    return load_config(name or DEFAULT_PRESET, **parse_settings(settings))
