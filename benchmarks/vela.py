"""Arm's own estimates for its Ethos-U cores, from its compiler Vela, given a memory like ours."""

import csv
import re
import subprocess
from configparser import ConfigParser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from .support import tool

CORES = {"U55": (32, 64, 128, 256), "U65": (256, 512), "U85": (128, 256, 512, 1024, 2048)}
"""The numbers of multipliers with which each core is made."""
SRAM_LATENCY_CYCLES = 5


class Estimate(NamedTuple):
    cycles: int
    core: str
    cpu_operators: int
    """Operators that Vela leaves to a CPU. Their time is not in `cycles`."""


def _settings(core, config, arena):
    """Vela's system: our external port and latency, and an SRAM of our unified buffer's size."""
    port_bytes = 8 if core == "U55" else 16
    system = {
        "core_clock": config.clock_mhz * 1e6,
        "axi0_port": "Sram",
        "axi1_port": "Dram",
        "Sram_ports_used": 2 if core == "U85" else 1,
        "Sram_burst_length": 64 if core == "U85" else 32,
        "Sram_clock_scale": 1.0,
        "Sram_max_reads": 16,
        "Sram_max_writes": 16,
        "Dram_ports_used": 1,
        "Dram_burst_length": 128,
        "Dram_clock_scale": config.memory_bytes_per_cycle / port_bytes,
        "Dram_max_reads": 64,
        "Dram_max_writes": 32,
    }
    for way in ("read", "write"):
        system[f"Sram_{way}_latency"] = SRAM_LATENCY_CYCLES
        system[f"Dram_{way}_latency"] = config.memory_latency_cycles
    areas = {"const_mem_area": "Axi1", "arena_mem_area": arena, "cache_mem_area": "Axi0"}
    settings = ConfigParser()
    settings.optionxform = str
    settings["System_Config.Ours"] = system
    settings["Memory_Mode.Ours"] = areas | {"arena_cache_size": config.buffer_bytes}
    return settings


def _estimate(path, core, config, arena):
    """With activations on the port `arena`. None if they overflow the SRAM, or Vela refuses."""
    with TemporaryDirectory() as folder:
        with (ini := Path(folder, "system.ini")).open("w") as file:
            _settings(core, config, arena).write(file)
        command = [
            *(tool("vela"), path, "--output-dir", folder, "--optimise", "Performance"),
            *("--accelerator-config", f"ethos-{core.lower()}-{config.peak_macs}"),
            *("--config", ini, "--system-config", "Ours", "--memory-mode", "Ours"),
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            return None
        (summary,) = Path(folder).glob("*summary*.csv")
        (figures,) = csv.DictReader(summary.read_text().splitlines())
    if float(figures["sram_memory_used"]) * 1024 > config.buffer_bytes:
        return None
    on_cpu = int(re.search(r"CPU operators = (\d+)", done.stdout)[1])
    return Estimate(round(float(figures["cycles_total"])), core, on_cpu)


def best_ethos(path, config, cores=CORES):
    """The best of these cores with as many multipliers as `config`, with activations either in
    the SRAM or cached there. A core that leaves fewer operators to the CPU counts as better."""
    found = [
        _estimate(path, core, config, arena)
        for core in cores
        if config.peak_macs in CORES[core]
        for arena in ("Axi0", "Axi1")
    ]
    return min(filter(None, found), key=lambda e: (e.cpu_operators, e.cycles), default=None)
