"""The simulators, and the few configurations that tests build them for."""

from systolica_hdl.config import PRESETS, load_config
from systolica_sim import toolchain
from tests.support.needs import need

BUILT = {
    "tiny": PRESETS["tiny"],
    "edge-64": PRESETS["edge-64"],
    "edge-256": PRESETS["edge-256"],
    "smallest": load_config(
        "tiny",
        array_size=2,
        buffer_bytes=2048,
        accumulator_rows=64,
        weight_fifo_tiles=2,
        queue_words=4,
    ),
    # Like v1: two ports narrower than the array, and sizes that are no powers of two.
    "two-ports": load_config(
        "tiny",
        array_size=32,
        buffer_bytes=48 * 1024,
        weight_fifo_tiles=3,
        memory_bytes_per_cycle=5.5,
        weight_bytes_per_cycle=12.3,
        wide_operands=False,
        float_requantization=False,
        packed_weights=True,
    ),
    "v5e-mini": PRESETS["v5e-mini"],
}

LINKED = load_config("tiny", links=True)

SMALL_V5E = load_config(
    "tiny",
    array_size=2,
    arrays=4,
    buffer_bytes=8192,
    bfloat16=True,
    transposer=True,
    scalar_unit=True,
)
"""Every option, with weight rows that take more than a beat."""

SMALL_V5E_FULL = PRESETS["v5e-full"].updated(
    {
        "array_size": 4,
        "arrays": 2,
        "buffer_bytes": 64 << 10,
        "accumulator_rows": 512,
        "weight_fifo_tiles": 32,
        "queue_words": 64,
        "links": False,
        "memory_bytes_per_cycle": 12.5,
        "memory_channels": 2,
    }
)


def tool(name):
    need(toolchain.find(name), name)
    return toolchain.find(name)
