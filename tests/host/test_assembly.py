import random
import struct
import zlib
from dataclasses import replace

import pytest

import systolica
from systolica import Program, SystolicaError, assemble, disassemble, load_program, save_program
from systolica.runtime.program import Binding, Layer
from systolica.runtime.program_file import program_bytes
from systolica_hdl import isa
from systolica_sim.device import Image
from tests.support.interpreter import random_instructions
from tests.support.needs import ROOT

EXAMPLE = (ROOT / "examples" / "dense_layer.s").read_text(encoding="utf-8")
AWKWARD = 'a "b" # c\\\n=é,\x1b'


@pytest.fixture(scope="module")
def program():
    config, generator = systolica.load_config("tiny", clock_mhz=12.5), random.Random(0)
    code = [op for _ in range(60) for op in random_instructions(generator, config)]
    code += [isa.Activate(after=((isa.Engine.LOAD, 3), (isa.Engine.STORE, 1))), isa.Halt()]
    tensor = Binding(name=AWKWARD, shape=(), dtype="int8", chip_dtype="int8", offset=3)
    image = Image(code=isa.encode(code, config), constants=generator.randbytes(77), work_bytes=5)
    return Program(
        config=config,
        image=replace(image, input_bytes=9, output_bytes=8),
        inputs=(replace(tensor, shape=(2, 3), dtype="float32", scale=1e-7 / 3, ties_to_even=True),),
        outputs=(tensor,),
        taps=(replace(tensor, name="", zero_point=-3),),
        layers=tuple(Layer(name=n, operator="ADD", shape=(1,), macs=0) for n in (AWKWARD, "7")),
        instruction_layers=tuple(generator.randint(0, 1) for _ in code),
    ).without_unused_extensions()


def test_text_and_files_give_the_same_program_back(program, tmp_path):
    assert assemble(disassemble(program)) == program
    save_program(program, tmp_path / "p.tpu")
    assert load_program(tmp_path / "p.tpu") == program


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", " \r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("=", " = ").replace(",", " , ").replace(" ", "\t"),
        lambda text: text.replace("activate source.space=acc", "ACTIVATE Source.Space=ACC"),
        lambda text: text.replace("\\\n", "\\ # more\n").replace("size=18", "size=0x12").rstrip(),
    ],
)
def test_spelling_does_not_matter(change):
    assert assemble(change(EXAMPLE)) == assemble(EXAMPLE)


@pytest.mark.parametrize(
    "line, words",
    [
        ("activte", "did you mean 'activate'"),
        ("activate source.adress=1", "did you mean 'source.address'"),
        ("activate rounding=nearest", "unknown rounding 'nearest'"),
        ("activate shift=64", "shift must be from 0 to 63"),
        ("activate shift=1 shift=2", "given twice"),
        ("activate shift= width=2", "shift has no value"),
        ("activate counts=1,2,3,4,5", "at most 4"),
        ("activate width=rows", "'rows' is not a whole number"),
        ("activate after=load:0", "from 1 to 65535"),
        ("read_weights unsigned", "expected key=value"),
        ("halt now=1", "takes no operands"),
        (".config tiny", "before the instructions"),
        (".data int8 128", "not from -128 to 127"),
        (".data hex abc", "pairs of hexadecimal"),
        (".input name=x dtype=int8", "shape is missing"),
        ('.input name="x shape=1', "expected a value"),
        (".input name=x shape=1 dtype=object", "chip_dtype must be one of"),
        (".segment work", "NAME BYTES"),
    ],
)
def test_errors_name_line_and_cause(line, words):
    with pytest.raises(SystolicaError, match=f"^line 3: .*{words}"):
        assemble(f"nop\n\n{line}\nhalt")


def test_another_chip_is_refused_and_another_memory_is_not(program, tmp_path):
    save_program(program, path := tmp_path / "p.tpu")
    assert load_program(path, memory_latency_cycles=99).config.memory_latency_cycles == 99
    with pytest.raises(SystolicaError, match="array_size is 4 there and 8 here, buffer_bytes"):
        load_program(path, "edge-64")
    with pytest.raises(SystolicaError, match="another configuration"):
        assemble(EXAMPLE, "edge-64")


def resealed(data, old, new):
    body = data[40:].replace(old, new.ljust(len(old)), 1)
    return data[:12] + struct.pack("<I", zlib.crc32(body)) + data[16:40] + body


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda data: b"", "not a .tpu"),
        (lambda data: data[:20], "cut short"),
        (lambda data: data[:-5], "cut short by 5 bytes"),
        (lambda data: data[:8] + b"\7" + data[9:], "format version 7"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: resealed(data, b'"offset":3', b'"offset":8'), "outside the 9 bytes"),
        (lambda data: resealed(data, b"[2,3]", b'"2"'), "description is damaged"),
        (lambda data: resealed(data, b'"macs"', b'"mac"'), "description is damaged"),
    ],
)
def test_damaged_files_get_a_message(program, tmp_path, damage, words):
    (tmp_path / "p.tpu").write_bytes(damage(program_bytes(program)))
    with pytest.raises(SystolicaError, match=words):
        load_program(tmp_path / "p.tpu")
