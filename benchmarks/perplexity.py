"""Language models' perplexity on the golden model, against `transformers` in float32.

`python -m benchmarks.perplexity [MODEL [FORMAT ...]]` takes the first 512 tokens of the file in
`SYSTOLICA_TEXT`, or else of the manual's page on the architecture.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import systolica

from .support import print_table

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")
LIMITS = {"bf16": 0.01, "int8": 0.03, "int4": 0.03}
TOKENS = 512
TEXT = Path(os.environ.get("SYSTOLICA_TEXT", Path(__file__).parents[1] / "docs/architecture.md"))


def perplexity(logits, tokens):
    scores = torch.as_tensor(np.asarray(logits[:-1]))
    return torch.nn.functional.cross_entropy(scores, torch.tensor(tokens[1:])).exp().item()


def framework_perplexity(name, tokens, weights):
    """With these `weights` in place of the checkpoint's own."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    parameters = model.state_dict()
    with torch.no_grad():
        for key, values in weights.items():
            key = key if key in parameters else f"{model.base_model_prefix}.{key}"
            parameters[key].copy_(torch.as_tensor(values))
        return perplexity(model(torch.tensor([tokens])).logits[0], tokens)


def measure(name, weights):
    with systolica.LanguageModel(name, weights=weights) as model:
        tokens = model.program.text.encode(TEXT.read_text(), chat=False)[:TOKENS]
        found, chip = perplexity(model.logits(tokens), tokens), model.program.target.preset
    exact = framework_perplexity(name, tokens, {})
    rounded = framework_perplexity(name, tokens, systolica.rounded_weights(name, weights))
    changes = found / exact - 1, found / rounded - 1
    row = name, weights, chip, f"{exact:.2f}", f"{found:.2f}", *(f"{x:+.1%}" for x in changes)
    print(*row, file=sys.stderr, flush=True)
    return row, abs(changes[weights == "int4"]) <= LIMITS[weights]


names, formats = sys.argv[1:2] or MODELS, sys.argv[2:] or LIMITS
rows, passed = zip(*(measure(name, weights) for name in names for weights in formats), strict=True)
titles = ("In float32", "On the chip", "Change", "Against the same rounded weights")
print_table(("Model", "Weights", "Chip", *titles), rows)
assert all(passed)
