"""What we promise, a line for each part: `python -m tests.compatibility.surface` prints it."""

import inspect

import typer

import systolica
import systolica_hdl
import systolica_sim
from systolica.api.quantizing import OutputError, QuantizationReport
from systolica.cli import build_app
from systolica.handoff.testbench import chip_ports
from systolica.runtime.profile import LayerProfile
from systolica.runtime.program import Binding
from systolica.synthesis import Synthesis
from systolica.training.trainer import TrainingStep
from systolica_hdl.extensions import EXTENSIONS
from systolica_hdl.registers import Register
from systolica_sim.device import Image
from systolica_sim.rtl.switching import Switching

ATTRIBUTES = {
    systolica.ChipFault: "chip fault pc",
    systolica.Divergence: "instruction layer place",
    systolica.Config: "alignment architecture extensions identity lanes peak_macs port_bytes "
    "updated",
    systolica.Mesh: "shape size",
    systolica.Program: "batch config image inputs macs outputs states taps target",
    systolica.Result: "backend batch batch_cycles cycles examples layers link_retries macs notes "
    "output outputs program seconds stats switching taps tops utilization",
    systolica.Session: "close program reset run",
    systolica.Trainer: "close epoch parameters save step",
    Register: "mask offset",
    systolica_sim.SimulatedBoard: "port press_reset",
    Binding: "dtype name offset scale shape zero_point",
    Image: "code constants input_bytes output_bytes work_bytes",
    LayerProfile: "cycles macs moved_bytes name operator shape utilization waits",
    OutputError: "largest name rms same_top signal_to_noise_db",
    QuantizationReport: "outputs samples",
    Switching: "blocks cycles toggles",
    Synthesis: "bitstream blocks clock_mhz stats total",
    TrainingStep: "cycles gradients loss",
}
RETURNED_ONLY = (systolica.Program, systolica.Result)


def _arguments(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        how = f"at {place}" if each.kind <= each.POSITIONAL_OR_KEYWORD else each.kind.description
        default = "" if each.default is each.empty else f" = {each.default!r}"
        if each.name != "self":
            yield f"{name}({each.name}{default}) {how}"


def _python():
    for package in (systolica, systolica_hdl, systolica_sim):
        for name in package.__all__:
            value = getattr(package, name)
            yield f"{package.__name__}.{name}"
            is_error = isinstance(value, type) and issubclass(value, Exception)
            if callable(value) and not is_error and value not in RETURNED_ONLY:
                yield from _arguments(name, value)
    for cls, names in ATTRIBUTES.items():
        fields = {field for base in cls.__mro__ for field in inspect.get_annotations(base)}
        for name in names.split():
            assert name in fields or hasattr(cls, name), f"{cls.__name__} has lost {name}"
            yield f"{cls.__name__}.{name}"
            if inspect.isfunction(method := getattr(cls, name, None)):
                yield from _arguments(f"{cls.__name__}.{name}", method)


def _commands():
    for name, command in typer.main.get_command(build_app()).commands.items():
        for parameter in command.params:
            for spelling in (*parameter.opts, *parameter.secondary_opts):
                yield f"systolica {name} {spelling}"
    stats = systolica.estimate(systolica.digits_graph()).stats()
    yield from (f"--stats {key}" for key in stats)


def _hardware():
    for name, config in systolica.PRESETS.items():
        yield f"preset {name} has the identity {config.identity:#010x}"
        yield f"preset {name} has the architecture {config.architecture:#010x}"
    yield from (f"extension {key} is bit {each.bit}" for key, each in EXTENSIONS.items())
    for name, register in systolica_hdl.REGISTERS.items():
        yield f"register {name} at {register.offset:#04x}, {register.access}"
        yield from (
            f"register {name}.{field} is {register.mask(field):#x}" for field in register.fields
        )
    ports = chip_ports(systolica.load_config(weight_bytes_per_cycle=8, links=True))
    yield from (f"port {name} {way.name.lower()} {bits}" for name, (way, bits) in ports.items())


def surface():
    return [*_python(), *_commands(), *_hardware()]


if __name__ == "__main__":
    print(*surface(), sep="\n")
