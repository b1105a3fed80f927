"""What commands show: progress on standard error, and results on standard output."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ..api import Result
from ..api.options import OnProgress
from ..assembly import describe_config
from ..runtime.profile import shares
from ..runtime.program import Program, one_example
from ..runtime.result import LanguageEstimate
from ..runtime.slice_program import SliceProgram
from .tables import print_table, printable

_LOG_INTERVAL_SECONDS = 15
_NAME_WIDTH = 36
_EXAMPLES_SHOWN = 20
_LEAST_WAIT_SHOWN = 0.01


@contextmanager
def progress() -> Iterator[OnProgress]:
    """A progress callback. It draws a bar on a terminal, and elsewhere logs a line now and then."""
    console = Console(stderr=True)
    if console.is_terminal:
        label = TextColumn("{task.description}", markup=False)
        columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=None)
            yield lambda doing, done: bar.update(
                task, description=doing, completed=done, total=None if done is None else 1
            )
        return
    last = time.monotonic()

    def log(doing: str, done: float | None) -> None:
        nonlocal last
        if time.monotonic() - last > _LOG_INTERVAL_SECONDS:
            last = time.monotonic()
            console.out(doing if done is None else f"{doing}: {done:.0%}")

    yield log


def print_pass(name: str, text: str) -> None:
    print(f"== after {name} ==", *map(printable, text.splitlines()), "", sep="\n")


def print_layers(result: Result) -> None:
    """The table by layer. Without a trace it has no columns about time."""
    if not result.layers:
        return
    rows = [["#", "layer", "operator", "shape", "MACs", "bytes", "cycles", "util", "waited for"]]
    for number, layer in enumerate(result.layers):
        name = (
            layer.name if len(layer.name) <= _NAME_WIDTH else f"...{layer.name[3 - _NAME_WIDTH :]}"
        )
        waits = [
            f"{cause.replace('_stall', 's').replace('_', ' ')} {share:.0%}"
            for cause, share in list(layer.wait_shares.items())[:2]
            if share >= _LEAST_WAIT_SHOWN
        ]
        rows.append(
            [
                *(str(number), name, layer.operator, "x".join(map(str, layer.shape))),
                *(f"{count or 0:,}" for count in (layer.macs, layer.moved_bytes, layer.cycles)),
                f"{layer.utilization:.1%}" if layer.utilization else "",
                ", ".join(waits),
            ]
        )
    if result.batch > 1:
        print(f"For one batch of {result.batch} examples:")
    columns = 6 if result.layers[0].cycles is None else None
    print_table("><<<>>>><"[:columns], (row[:columns] for row in rows))
    print()


def print_summary(result: Result, *, checked: bool = False) -> None:
    config = result.program.target
    examples = "1 example" if result.examples == 1 else f"{result.examples} examples"
    if result.batch > 1:
        padded = " (the last one padded)" if result.examples % result.batch else ""
        examples += f" in batches of {result.batch}{padded}"
    chip = " ".join(describe_config(config))
    if isinstance(program := result.program, SliceProgram):
        chip = f"a {program.topology} slice of {chip}"
        print(f"On the slice, {program.summary}. The layers and the counters are chip 0's.")
    if result.estimated:
        print(f"An estimate for {chip}, from the timing model; no values were computed.")
    else:
        print(f"Ran {examples} on {chip}, back end {result.backend}.")
    if isinstance(result, LanguageEstimate):
        _print_language_timing(result)
    elif result.measurement:
        _print_timing(result)
    else:
        print("The golden model computes values only; an RTL back end also counts cycles.")
    if checked:
        print("The RTL equals the golden model, bit for bit.")
    for note in result.notes:
        print(f"Note: {printable(note)}.")


def _print_timing(result: Result) -> None:
    assert result.seconds is not None
    microseconds, clock_mhz = 1e6 * result.seconds / result.batch, result.program.config.clock_mhz
    line = f"{result.batch_cycles:,} cycles a batch, so " if result.batch > 1 else ""
    line += f"{result.cycles:,} cycles an example ({microseconds:,.1f} us at {clock_mhz:g} MHz)"
    if result.program.macs:
        line += f", {result.macs:,} MACs, {result.utilization:.1%} utilization"
    states = (
        f"{state.replace('_', ' ')} {share:.1%}"
        for state, share in shares(result.cycles_by_state).items()
    )
    print(f"{line}.\nArray cycles: {', '.join(states)}.")
    if result.estimated:
        unit = "an example" if result.batch == 1 else f"a batch of {result.batch}"
        speed = f"{result.tops:.4g} of {result.peak_tops:.4g} TOPS"
        print(f"Estimated: {result.seconds:.4g} s {unit}, {speed}.")


def _print_language_timing(result: LanguageEstimate) -> None:
    clock_mhz = result.program.config.clock_mhz
    seconds = result.prefill_cycles / clock_mhz / 1e6
    each = f" for each of {result.batch} sequences" if result.batch > 1 else ""
    print(
        f"Prefill: {result.prefill_cycles:,} cycles ({seconds:.3g} s) "
        f"from a prompt of {result.context:,} tokens to the first of its answer{each}.\n"
        f"Decoding: {result.batch_cycles:,} cycles a token{each}, in {result.weights} at a context "
        f"of {result.context:,}.\n"
        f"That moves {result.bytes_per_token:,} bytes, at {result.port_share:.1%} of the memory's "
        f"rate.\nEstimated: {result.tokens_per_second:,.1f} tokens a second at {clock_mhz:g} MHz."
    )


def print_switching(result: Result) -> None:
    if counted := result.switching:
        print(f"\nSwitching activity in {counted.cycles:,} cycles, a proxy for energy:")
        rows = [
            (
                block,
                f"{count:,}",
                f"{count / counted.cycles:,.1f}",
                f"{count / counted.toggles:.1%}",
            )
            for block, count in {**counted.blocks, "all": counted.toggles}.items()
        ]
        print_table("<>>>", [("block", "bit toggles", "a cycle", "share"), *rows])


def print_outputs(result: Result) -> None:
    for name, values in result.outputs.items():
        text = np.array2string(values, max_line_width=100, threshold=200)
        print(f"\n{printable(name)}: {values.dtype}, shape {values.shape}\n{text}")


def print_classes(result: Result, titles: Sequence[str], labels: Sequence[str], top: int) -> None:
    """The best classes of each example, by the first output's real values."""
    binding = result.program.outputs[0]
    scores = result.outputs[binding.name].reshape(-1, class_count(result.program)).astype(float)
    if binding.scale and binding.dtype == binding.chip_dtype:
        scores = (scores - binding.zero_point) * binding.scale
    shown = scores if len(titles) == len(scores) else scores[:_EXAMPLES_SHOWN]
    for example, row in enumerate(shown):
        print(f"\n{printable(titles[example]) if shown is scores else f'example {example}'}:")
        best = np.argsort(-row, kind="stable")[:top]
        print_table("><><", (("", f"{row[i]:.4g}", i, labels[i] if labels else "") for i in best))
    if len(shown) < len(scores):
        print(f"\nand {len(scores) - len(shown)} more examples; --output saves them all")


def class_count(program: Program) -> int:
    """The length of the first output's last axis that is longer than 1, in one example."""
    shape = one_example(program.outputs[0], program.batch).shape
    return next((size for size in reversed(shape) if size > 1), 1)
