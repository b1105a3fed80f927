"""Print the paper's figures beside ours. Plots go to the folder named, or to build/paper."""

import sys
from pathlib import Path

import numpy as np

import systolica

from ..support import print_table
from . import energy, plots, published, studies
from .published import KINDS, WORKLOADS
from .standins import stand_in, weight_bytes
from .studies import V1

KNOBS = {"bandwidth": (2, 4), "clock": (2, 4), "clock, accumulators": (4,), "array": (0.5, 2)}
LATENCY_BATCHES = (16, 64, 200, 250, 512, 1024)


def table(header, rows):
    print_table(header, rows)


def workloads(graphs, results):
    def row(name, paper):
        result, size = results[name], weight_bytes(graphs[name])
        shape = "×".join(map(str, result.program.inputs[0].shape))
        return (
            *(name, shape, f"{size / 1e6:.1f}M ({paper.weights / 1e6:g}M)"),
            f"{result.program.macs / size:.0f} ({paper.macs_per_weight})",
            *(result.batch_cycles, f"{result.tops:.1f} ({paper.tops})"),
        )

    header = ("Ours (paper)", "Input", "Weights", "MACs a byte", "Cycles", "TOPS")
    table(header, (row(*each) for each in WORKLOADS.items()))


def rooflines(graphs, results):
    sweep = {batch: studies.tile_cycles(batch) for batch in studies.RIDGE_BATCHES}
    table(("Batch", *map(str, sweep)), [("Cycles a tile", *map(round, sweep.values()))])
    print(f"Ridge: {studies.ridge(sweep):.0f} ({published.RIDGE})\n")
    peak = 2 * V1.peak_macs * V1.clock_mhz / 1e6
    points = {n: (r.program.macs / weight_bytes(graphs[n]), r.tops) for n, r in results.items()}
    return plots.rooflines(points, [(b, peak * b / cycles) for b, cycles in sweep.items()])


def breakdown(results):
    shares = {name: studies.breakdown(result) for name, result in results.items()}

    def row(name, paper):
        ours = (*shares[name], 100 * results[name].utilization)
        pairs = zip(ours, (*paper.breakdown, paper.useful), strict=True)
        return name, *(f"{our:.1f} ({their})" for our, their in pairs)

    header = ("%, ours (paper)", *map(str.capitalize, KINDS), "Useful MACs")
    table(header, (row(*each) for each in WORKLOADS.items()))
    return plots.breakdown(shares)


def design_space(graphs, results):
    speedups = {knob: {1: dict.fromkeys(graphs, 1)} for knob in KNOBS}
    mix = [published.MIX[name[:-1]] for name in graphs]

    def row(knob, factor):
        config = studies.variant(**dict.fromkeys(knob.split(", "), factor))
        gains = {
            name: results[name].seconds / systolica.estimate(graph, config).seconds
            for name, graph in graphs.items()
        }
        speedups[knob][factor] = gains
        mean = np.average(list(gains.values()), weights=mix)
        return f"{knob} ×{factor}", *(f"{gain:.2f}" for gain in (*gains.values(), mean))

    rows = (row(knob, factor) for knob, factors in KNOBS.items() for factor in factors)
    table(("Speed", *graphs, "Mean"), rows)
    for size, theirs in published.MICROSECONDS_600.items():
        ours = studies.layer_600(size).seconds * 1e6
        print(f"600×600 on {size}×{size}: {ours:.1f} µs ({theirs})\n")
    return plots.design_space(speedups)


def latency():
    curves, rows = {}, []
    for batch in LATENCY_BATCHES:
        service = systolica.estimate(stand_in(WORKLOADS["MLP0"]._replace(batch=batch)), V1).seconds
        most = batch / service
        rates = most * np.array([0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99])
        curves[batch] = [(rate, studies.latency_p99(batch, service, rate)) for rate in rates]
        beside = ""
        if batch in published.LATENCY:
            rate, theirs = published.LATENCY[batch]
            beside = f"{studies.latency_p99(batch, service, rate) * 1e3:.2f} ({theirs}) at {rate:,}"
        tail = studies.latency_p99(batch, service, 0.9 * most)
        rows.append((batch, f"{service * 1e3:.2f}", round(most), f"{tail * 1e3:.2f}", beside))
    header = ("Batch", "Service, ms", "Most a second", "p99 at 90% of that", "p99, ours (paper)")
    table(header, rows)
    return plots.latency(curves)


def switching():
    runs = energy.at_loads()
    for run in runs:
        print(f"{run.batch_cycles:,} cycles, array active in {studies.breakdown(run)[0]:.1f}%\n")
    full, tenth = (run.switching for run in runs)
    rates = {
        block: (count / full.cycles, tenth.blocks.get(block, 0) / tenth.cycles)
        for block, count in full.blocks.items()
    }
    rates["all"] = (full.per_cycle, tenth.per_cycle)
    rows = ((name, f"{a:.1f}", f"{b:.1f}", f"{b / a:.1%}") for name, (a, b) in rates.items())
    table(("Toggles a cycle", "Full load", "10% load", "Share"), rows)


folder = Path(*sys.argv[1:2] or ["build/paper"])
folder.mkdir(parents=True, exist_ok=True)
graphs = {name: stand_in(workload) for name, workload in WORKLOADS.items()}
results = {name: systolica.estimate(graph, V1) for name, graph in graphs.items()}
workloads(graphs, results)
rooflines(graphs, results).savefig(folder / "rooflines.png")
breakdown(results).savefig(folder / "breakdown.png")
latency().savefig(folder / "latency.png")
design_space(graphs, results).savefig(folder / "design-space.png")
switching()
