"""Rank sentences by their similarity to a query, with MiniLM on a v5e core.

pip install '.[onnx]' 'transformers>=5'
python examples/sentence_similarity.py [golden | verilator] [QUERY SENTENCE ...]
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

import systolica

MODEL = "Xenova/all-MiniLM-L6-v2"

backend, *texts = sys.argv[1:] or ["golden"]
texts = texts or [
    "How does a chip multiply matrices?",
    "The soup needs more salt.",
    "Systolic arrays compute sums of products.",
    "Our train leaves at nine.",
    "A processor has many transistors.",
]

tokens = dict(AutoTokenizer.from_pretrained(MODEL)(texts, padding=True, return_tensors="np"))
path = hf_hub_download(MODEL, "onnx/model.onnx")
result = systolica.run(path, tokens, "v5e-mini", backend=backend)

# The model ends at the hidden states. Pooling and comparing them is this script's own work.
embeddings = (result.output * tokens["attention_mask"][..., None]).sum(axis=1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
print(f"{texts[0]}  ({result.backend})")
for score, text in sorted(zip(embeddings[1:] @ embeddings[0], texts[1:], strict=True))[::-1]:
    print(f"{score:6.3f}  {text}")
