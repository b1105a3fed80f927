"""Random configurations that are small enough to build in a minute."""

import random

from systolica_hdl.config import Config
from systolica_hdl.extensions import EXTENSIONS

OPTIONS = (
    "wide_operands",
    "float_requantization",
    "bfloat16",
    "transposer",
    "scalar_unit",
    "links",
)

EVERY_OPTION = Config(
    array_size=2,
    arrays=2,
    buffer_bytes=3 * 1024,
    accumulator_rows=64,
    weight_fifo_tiles=3,
    queue_words=5,
    reads_in_flight=16,
    link_words=4,
    lane_sharing=2,
    weight_bytes_per_cycle=5.0,
    memory_latency_cycles=4,
    link_latency_cycles=3,
    link_bytes_per_cycle=4.0,
    int8_pairs=True,
    long_addresses=True,
    memory_channels=2,
    **dict.fromkeys(OPTIONS, True),
)


def random_config(seed, *, most_lanes=16):
    r = random.Random(seed)
    options = {name: r.random() < 0.5 for name in OPTIONS}
    options |= {name: random.Random(f"{seed}{name}").random() < 0.7 for name in EXTENSIONS}
    options["wide_rows"] &= seed % 2 == 0
    options["int8_pairs"] &= options["bfloat16"]
    options["memory_channels"] = random.Random(f"{seed}channels").choice([0, 0, 0, 2, 4])
    most_lanes //= 1 + options["bfloat16"]
    size = r.choice([size for size in (2, 4, 8, 16) if size <= most_lanes])
    arrays = r.choice([arrays for arrays in (1, 2, 4) if arrays * size <= most_lanes])

    def between(low, high):
        return low * (high / low) ** r.random()

    config = Config(
        array_size=size,
        arrays=arrays,
        accumulator_rows=1 << r.randint(6, 12),
        weight_fifo_tiles=round(between(2, 64)),
        queue_words=round(between(4, 200)),
        reads_in_flight=round(between(4, 100)),
        link_words=1 << r.randint(1, 6),
        memory_bytes_per_cycle=round(between(1, 8 * most_lanes), 1),
        weight_bytes_per_cycle=r.choice([0, round(between(1, 8 * most_lanes), 1)]),
        memory_latency_cycles=round(between(1, 60)),
        link_bytes_per_cycle=round(between(0.5, 16), 1),
        link_latency_cycles=round(between(1, 40)),
        **options,
    )
    return config.updated(
        {
            "buffer_bytes": 16 * config.row_bytes * round(between(8, 512)),
            "vector_overlap": r.random() < 0.7,
            "lane_sharing": r.choice([n for n in (0, 0, 2, 4) if 2 * n <= config.lanes]),
            "memory_bus_bits": r.choice([0, 0, 2, 4])
            * config.port_bytes
            * (not config.memory_channels),
            "memory_burst_cycles": r.choice([0, 0, 3.5]),
        }
    )
