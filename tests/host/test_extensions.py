"""A program asks for the extensions that it uses, and runs on every chip that has them."""

import json
import struct
import zlib
from dataclasses import asdict, fields

import numpy as np
import pytest

import systolica
from systolica import PRESETS, Config, SystolicaError, load_config
from systolica.runtime.program_file import program_bytes
from systolica_hdl.config import NEW_KEYS_OFF, RELEASE_1_0_PRESETS
from systolica_hdl.extensions import EXTENSION_BITS, EXTENSIONS, MissingExtension
from systolica_sim.backends import open_device
from systolica_sim.driver import Capabilities
from tests.support.chips import open_chip
from tests.support.extensions import COPY, KEY, copying_program, register_extension
from tests.support.needs import ROOT

TINY, TINY_1_0 = PRESETS["tiny"], PRESETS["tiny-1.0"]
STORED = ROOT / "tests/compatibility/1.0"
X = np.array([1, -2, 3, -128], np.int8)
HEADER = struct.Struct("<8sIIQQQ")


@pytest.fixture
def extension(monkeypatch):
    register_extension(monkeypatch)


def description(data):
    return json.loads(data[HEADER.size :][: HEADER.unpack_from(data)[3]])


def test_each_extension_has_a_flag_and_a_bit_of_its_own():
    flags = {key.name for key in fields(Config) if key.type is bool and key.metadata["chip"]}
    assert EXTENSIONS.keys() == flags & NEW_KEYS_OFF.keys()
    bits = [extension.bit for extension in EXTENSIONS.values()]
    assert len(set(bits)) == len(bits)
    assert max(bits) < EXTENSION_BITS


@pytest.mark.parametrize("name", RELEASE_1_0_PRESETS)
def test_a_preset_differs_from_its_release_only_in_new_keys(name):
    today, released = PRESETS[name], PRESETS[f"{name}-1.0"]
    assert today.extensions
    assert not released.extensions
    assert today.hardware != released.hardware
    assert (today.identity, today.architecture) == (released.identity, released.architecture)


def test_the_architecture_ignores_what_only_changes_timing():
    for keys in ({"reads_in_flight": 99}, {"weight_bytes_per_cycle": 8}, {"clock_mhz": 5}):
        assert TINY.updated(keys).architecture == TINY.architecture
    for keys in (
        {"array_size": 8},
        {"queue_words": 8},
        {"weight_fifo_tiles": 2},
        {"wide_operands": False},
        {"weight_bytes_per_cycle": 16},
        {"scalar_unit": True},
    ):
        assert TINY.updated(keys).architecture != TINY.architecture


def test_a_config_file_has_only_the_extensions_that_it_or_its_preset_names(tmp_path):
    def loaded(text):
        (tmp_path / "chip.toml").write_text(text)
        return load_config(tmp_path / "chip.toml")

    assert loaded("array_size = 4") == load_config("edge-64-1.0", array_size=4)
    assert loaded(f"array_size = 4\n{KEY} = true").extensions == {KEY}
    assert loaded('preset = "tiny"') == TINY
    assert loaded('preset = "tiny-1.0"') == TINY_1_0
    assert not load_config(STORED / "chip.toml").extensions  # it has all of 1.0's keys
    with pytest.raises(SystolicaError, match=r"did you mean 'edge-64-1\.0'"):
        load_config("edge64-1.0")


def test_a_program_that_uses_no_extension_is_a_file_of_release_1_0():
    chip = TINY_1_0.updated({KEY: True})
    program = systolica.compile(systolica.digits_graph(), chip)
    assert (program.config, program.target) == (TINY_1_0, chip)
    today, released = map(
        description, (program_bytes(program), (STORED / "digits.tpu").read_bytes())
    )
    assert today.keys() == released.keys()
    assert today["config"].keys() == released["config"].keys()


def test_a_stored_program_runs_on_todays_preset_unless_another_is_named(tmp_path):
    systolica.save_program(copying_program(TINY_1_0, uses_extension=False), tmp_path / "p.tpu")
    assert systolica.load_program(tmp_path / "p.tpu").target == TINY
    for chip in (TINY_1_0, TINY.updated({"reads_in_flight": 99})):
        result = systolica.run(tmp_path / "p.tpu", X, chip, backend="golden")
        assert result.stats()["config"] == asdict(chip)
        np.testing.assert_array_equal(result.output, X)


def test_only_a_program_that_uses_an_extension_needs_it(extension, tmp_path):
    plain, needy = (copying_program(TINY, uses_extension=uses) for uses in (False, True))
    assert (plain.config.extensions, needy.config.extensions) == (set(), {KEY})
    assert systolica.compile(plain, "tiny-1.0").target == TINY_1_0

    systolica.save_program(needy, path := tmp_path / "needy.tpu")
    assert systolica.load_program(path) == needy
    assert systolica.assemble(systolica.disassemble(needy)) == needy
    np.testing.assert_array_equal(systolica.run(path, X, backend="golden").output, X)
    for program in (needy, path):
        with pytest.raises(MissingExtension, match=f"needs the extension {KEY}.*--set {KEY}=true"):
            systolica.run(program, X, "tiny-1.0", backend="golden")


def test_assembly_needs_what_its_code_uses_whichever_preset_it_names():
    text = f".config tiny\n{COPY}"
    assert systolica.assemble(text + "halt", "tiny-1.0").target == TINY_1_0
    with pytest.raises(SystolicaError, match="needs the extension short_biases"):
        systolica.assemble(text + "activate short_biases=1\nhalt", "tiny-1.0")


def test_only_code_with_a_compact_word_needs_compact_code():
    assert not systolica.assemble("read_weights\nhalt", "tiny").config.extensions
    compact, ordinary = (systolica.assemble(COPY + "halt", chip) for chip in (TINY, TINY_1_0))
    assert (compact.config.extensions, ordinary.config.extensions) == ({"compact_code"}, set())
    assert (len(compact.image.code), len(ordinary.image.code)) == (8 * 5, 8 * 8)
    for program in (compact, ordinary.for_target(TINY)):
        assert systolica.assemble(systolica.disassemble(program)) == program


def test_a_slices_chips_all_have_its_target():
    program = systolica.compile(systolica.digits_graph(), "tiny", slice="2x2", batch=4)
    for each in (program, *program.chips):
        assert each.target == TINY.updated({"links": True})
        assert {"compact_code"} <= each.config.extensions < TINY.extensions


def test_an_extension_from_a_later_version_is_named(tmp_path):
    data = program_bytes(copying_program(TINY, uses_extension=False))
    magic, version, _, text_bytes, *sizes = HEADER.unpack_from(data)
    described = description(data)
    described["config"]["warp_drive"] = True
    text = json.dumps(described).encode()
    body = text + data[HEADER.size + text_bytes :]
    header = HEADER.pack(magic, version, zlib.crc32(body), len(text), *sizes)
    (tmp_path / "p.tpu").write_bytes(header + body)
    with pytest.raises(SystolicaError, match=r"needs 'warp_drive'.*newer version"):
        systolica.load_program(tmp_path / "p.tpu")


def test_todays_rtl_reports_its_extensions():
    with open_chip("tiny") as chip:
        found = Capabilities.read(chip.read_register)
    assert found == Capabilities(TINY.identity, TINY.architecture, TINY.extensions)


def test_release_1_0s_rtl_reports_none():
    config = TINY_1_0.updated({"array_size": 2})
    with open_device(config, "amaranth") as chip:
        assert chip.read_register("status") == 0
        assert Capabilities.read(chip.read_register) == Capabilities(config.identity)
