import pytest
from amaranth.hdl import Fragment
from amaranth.hdl._mem import MemoryInstance

from systolica_hdl.chip import Systolica
from systolica_hdl.config import CURRENT_PRESETS, KIB, PRESETS, load_config
from systolica_hdl.errors import SystolicaError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"aray_size": 8}, "unknown config key 'aray_size'; did you mean 'array_size'"),
        ({"array_size": 12}, "array_size must be a power of two"),
        ({"array_size": 1024}, "array_size must be from 2 to 512"),
        ({"array_size": "8"}, "array_size must be a whole number"),
        ({"array_size": True}, "array_size must be a whole number"),
        ({"wide_operands": 1}, "wide_operands must be true or false"),
        ({"buffer_bytes": 5000}, "buffer_bytes must be a multiple of 128"),
        ({"memory_bytes_per_cycle": float("nan")}, "memory_bytes_per_cycle must be from"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(SystolicaError, match=message):
        load_config(**settings)


def test_a_file_starts_from_a_preset_and_settings_win(tmp_path):
    path = tmp_path / "my chip.toml"
    path.write_bytes('\ufeffpreset = "tiny"\r\nqueue_words = 8\r\narray_size = 2\r\n'.encode())
    assert load_config(path, array_size=8) == load_config("tiny", queue_words=8, array_size=8)


def test_a_misspelt_preset_or_a_broken_file_is_named(tmp_path):
    with pytest.raises(SystolicaError, match="did you mean 'edge-64'"):
        load_config("edge64")
    (tmp_path / "chip.toml").write_text("array_size 8")
    with pytest.raises(SystolicaError, match=r"chip.toml: .*line 1"):
        load_config(tmp_path / "chip.toml")


def test_identity_follows_the_hardware_and_not_its_surroundings():
    config = load_config()
    assert load_config(memory_latency_cycles=9, clock_mhz=50).identity == config.identity
    assert load_config(memory_bytes_per_cycle=16).identity != config.identity
    assert len({preset.identity for preset in PRESETS.values()}) == len(CURRENT_PRESETS)


def memories(fragment, path=()):
    """The path and the bytes of every memory. One with two read ports would be built twice."""
    if isinstance(fragment, MemoryInstance):
        copies = len(fragment._read_ports)
        yield path, copies * fragment._data.depth * len(fragment._data[0]) / 8
    for child, name, _ in fragment.subfragments:
        yield from memories(child, (*path, name))


@pytest.mark.parametrize("preset", ["edge-64", "edge-256"])
def test_the_edge_presets_keep_their_budget(preset):
    config, totals = PRESETS[preset], {"buffer": 0, "accumulators": 0, "other": 0}
    for path, size in memories(Fragment.get(Systolica(config), None)):
        totals[path[1] if path[1] in totals else "other"] += size
    assert (totals["buffer"], totals["accumulators"]) == (256 * KIB, 64 * KIB)
    assert totals["other"] <= 36 * KIB
    assert (config.memory_bytes_per_cycle, config.memory_latency_cycles) == (8, 32)
    assert not config.has_weight_port
