"""SmolLM2-135M on `edge-llm`: its estimated cycles, a token on the RTL, and a user's wait.

`python -m benchmarks.language [estimates] [rtl] [wait] [slices] [size]` runs some of the parts.
"""

import sys
from functools import cache

import systolica
from systolica.synthesis import RESOURCES
from systolica_sim.backends import open_device

from .support import cost_of, print_table, timed, tool

MODEL, CHIP = "HuggingFaceTB/SmolLM2-135M-Instruct", systolica.PRESETS["edge-llm"]
PROMPT = "Tell me a story about a lighthouse."
LEAST_BYTES = {"int8": 145.8e6, "int4": 78.6e6}
"""A token's weights in groups of 32, and a bfloat16 cache of 128. The budget is 92% of the port."""
MOST_PREFILL_CYCLES = 44_500_000


@cache
def program(weights):
    return systolica.compile(MODEL, weights=weights)


def estimates():
    found = {weights: systolica.estimate(program(weights)) for weights in LEAST_BYTES}
    prefill = {w: systolica.estimate(program(w), context=64).prefill_cycles for w in LEAST_BYTES}
    titles = ("Cycles a token", "Bytes a token", "Of the port", "Tokens a second at 100 MHz")
    rows = (
        (
            *(weights, each.batch_cycles, each.bytes_per_token, f"{each.port_share:.1%}"),
            *(f"{each.tokens_per_second:.1f}", prefill[weights]),
        )
        for weights, each in found.items()
    )
    print_table(("Weights", *titles, "Cycles for a prompt of 64"), rows)
    for weights, each in found.items():
        assert each.batch_cycles <= LEAST_BYTES[weights] / CHIP.port_rate / 0.92
        assert prefill[weights] <= MOST_PREFILL_CYCLES


def rtl():
    open_device(CHIP, "verilator").close()  # its build is not timed
    how = {"backend": "verilator", "prefill_backend": "golden", "check": True, "max_tokens": 2}
    result, seconds = timed(lambda: systolica.generate(program("int8"), PROMPT, **how))
    (run,), position = result.decoding, len(result.answers[0].prompt_tokens)
    error = systolica.estimate(result.program.at("decode", position)).batch_cycles / run.cycles - 1
    figures = {
        "Cycles": run.cycles,
        "The estimate's error": f"{error:+.2%}",
        "Time, with the prompt and the check": f"{seconds / 60:.1f} minutes",
    }
    print_table(("One token in int8, in Verilator", ""), figures.items())
    assert abs(error) <= 0.03 and seconds < 15 * 60


def wait():
    systolica.LanguageModel(MODEL)  # its download is not timed
    command = (tool("systolica"), "generate", MODEL, "--prompt", PROMPT, "--max-tokens", "32")
    seconds, megabytes = cost_of(*command)
    figures = {"Time": f"{seconds:.0f} s", "Peak memory": f"{megabytes:,.0f} MB"}
    print_table(("A 32-token answer on the golden model", ""), figures.items())
    assert seconds < 300 and megabytes < 4000


def slices():
    found = [
        systolica.estimate("distilbert/distilgpt2", weights="bf16", slice=s) for s in (None, "2x2")
    ]
    one, four = (each.batch_cycles for each in found)
    rows = [
        ("One `v5e-mini`", one, f"{found[0].port_share:.1%} of its port"),
        ("2x2", four, f"{one / four:.2f} times as fast"),
    ]
    print_table(("distilgpt2 in bfloat16, estimated", "Cycles a token", ""), rows)
    assert found[0].port_share >= 0.85 and one >= 3.2 * four


def size():
    total = systolica.synthesize("xc7", CHIP, part="xc7a100t", must_fit=False).total
    print_table(
        ("On `xc7`", *RESOURCES.values()), [("`edge-llm`", *(f"{total[r]:,g}" for r in RESOURCES))]
    )


PARTS = {part.__name__: part for part in (estimates, rtl, wait, slices, size)}
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
