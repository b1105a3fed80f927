"""`systolica generate`."""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated
from unicodedata import category

from typer import Argument, Option

from ..files.outputs import Outputs
from .options import (
    BackendName,
    Check,
    Context,
    Settings,
    SliceName,
    Stats,
    Weights,
    Wrap,
    parse_options,
)
from .tables import printable

if TYPE_CHECKING:
    from ..api.generating import Generation

EXAMPLE = """\
systolica generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt "What is a systolic array?"
systolica generate distilbert/distilgpt2 --prompt "Once upon" --weights int4 --temperature 0.8"""


def command(
    model: Annotated[
        str, Argument(help="A name on Hugging Face's hub, a checkpoint's folder or a .tpu program.")
    ],
    prompts: Annotated[
        list[str],
        Option(
            "--prompt",
            "-p",
            metavar="TEXT",
            help="Repeats, for a batch that shares each fetch of a weight.",
        ),
    ],
    max_tokens: Annotated[int, Option(min=1, metavar="N", help="The longest answer.")] = 64,
    chat: Annotated[bool, Option(help="Apply the model's chat template, if it has one.")] = True,
    temperature: Annotated[
        float | None,
        Option(metavar="T", help="Draw tokens on the host. Default: the chip picks the likeliest."),
    ] = None,
    top_k: Annotated[int | None, Option(metavar="K", help="Draw among the K likeliest.")] = None,
    top_p: Annotated[
        float | None, Option(metavar="P", help="Draw among the likeliest that add up to P.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="For those draws.")] = 0,
    weights: Weights = None,
    context: Context = None,
    config: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE.toml",
            help="The hardware. Default: what a program was built for, else edge-llm, "
            "or v5e-mini for bfloat16.",
        ),
    ] = None,
    settings: Settings = None,
    slice: SliceName = None,
    wrap: Wrap = False,
    backend: Annotated[
        BackendName, Option(case_sensitive=False, help="A token takes minutes on the RTL.")
    ] = BackendName.GOLDEN,
    prefill_backend: Annotated[
        BackendName | None, Option(case_sensitive=False, help="Another back end for the prompt.")
    ] = None,
    check: Check = False,
    stats: Stats = None,
) -> None:
    """Generate text with a language model. The answer alone goes to standard output."""
    from ..api.generating import generate
    from . import console
    from .files import write_stats

    options = parse_options({"settings": settings, "slice": slice, "wrap": wrap})
    with Outputs([model]) as staging, ExitStack() as bar:
        stats_file = stats and staging.file(stats)
        report = bar.enter_context(console.progress())
        is_streaming = False

        def stream(_: int, piece: str) -> None:
            """From the first piece on, the answer itself shows the progress."""
            nonlocal is_streaming
            is_streaming = True
            bar.close()
            print(_harmless(piece), end="", flush=True)

        result = generate(
            model,
            *prompts,
            config=config,
            settings=options.settings,
            weights=weights,
            context=context,
            slice=options.slice,
            backend=backend.value,
            prefill_backend=prefill_backend and prefill_backend.value,
            check=check,
            max_tokens=max_tokens,
            chat=chat,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            on_text=stream if len(prompts) == 1 else None,
            on_progress=lambda *progress: None if is_streaming else report(*progress),
        )
        if stats_file:
            write_stats(stats_file, result.stats())
    for prompt, answer in zip(prompts, result.answers, strict=True):
        print(f"> {printable(prompt)}\n{_harmless(answer.text)}\n" if len(prompts) > 1 else "")
    print(_summary(result, checked=check), file=sys.stderr)


def _harmless(text: str) -> str:
    """A model's text keeps its lines and spaces, but cannot steer the terminal."""
    return "".join(printable(c) if category(c) == "Cc" and c not in "\n\t" else c for c in text)


def _summary(result: "Generation", *, checked: bool) -> str:
    from ..assembly import describe_config

    program, figures = result.program, result.stats()
    lines = [
        f"{len(answer.tokens)} tokens after a prompt of {len(answer.prompt_tokens)}; "
        f"stopped by {'the ' * (answer.stopped_by != 'max_tokens')}{answer.stopped_by}."
        for answer in result.answers
    ]
    chip = " ".join(describe_config(program.target))
    chip = f"{program.chip_count} chips of {chip}" if program.chip_count > 1 else chip
    lines.append(f"Ran in {program.weights} on {chip}, back end {result.backend}.")
    if "prefill_cycles" in figures:
        lines.append(f"Prefill: {figures['prefill_cycles']:,} cycles.")
    if "cycles_per_token" in figures:
        lines.append(f"Decoding: {figures['cycles_per_token']:,} cycles a token.")
    lines += ["The RTL equals the golden model, bit for bit."] * checked
    return "\n".join([*lines, *(f"Note: {note}." for note in result.notes)])
