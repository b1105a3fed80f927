"""Damaged files of a language model's folder, of its stored program, and of a run of training."""

import io
import json
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import systolica
from systolica.runtime.program_file import program_bytes
from tests.support.damage import pick, with_an_odd_value, with_odd_parts, with_odd_words
from tests.support.language_models import TEMPLATE, write_checkpoint

SMALLEST = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
X, LABELS = np.eye(4, dtype=np.float32), np.array([0, 1, 1, 0])


@cache
def language_model():
    """Its files by name, and its stored program."""
    with TemporaryDirectory() as folder:
        write_checkpoint(Path(folder), template=TEMPLATE, **SMALLEST)
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        return files, program_bytes(systolica.compile(folder, context=40))


def odd_json(text, rng):
    if rng.random() < 0.2:
        return with_odd_words(text, rng)
    return json.dumps(with_an_odd_value(json.loads(text), rng)).encode()


def damaged_file(name, rng):
    content = language_model()[0][name]
    if name.endswith(".json"):
        return odd_json(content, rng)
    header_end = 8 + int.from_bytes(content[:8], "little")
    header, weights = content[8:header_end], content[header_end:]
    if rng.random() < 0.7:
        header = odd_json(header, rng)
    else:
        weights = with_odd_words(weights, rng)
    return len(header).to_bytes(8, "little") + header + weights


def generate_with(name, path):
    (folder := path.with_suffix(".folder")).mkdir()
    for own, content in (language_model()[0] | {name: path.read_bytes()}).items():
        (folder / own).write_bytes(content)
    systolica.generate(folder, "Hi é", context=40, max_tokens=2)


def trainer():
    how = {"slice": "1x1", "batch": 2, "optimizer": "adamw", "backend": "golden"}
    return systolica.Trainer([4, 2], **how)


@cache
def training_state():
    """The arrays of a checkpoint from the middle of an epoch."""
    with TemporaryDirectory() as folder, trainer() as first:
        next(first.epoch(X, LABELS, 0.1))
        first.checkpoint(path := Path(folder, "state.npz"))
        with np.load(path) as arrays:
            return dict(arrays)


def damaged_training_state(rng):
    arrays, content = dict(training_state()), io.BytesIO()
    match rng.integers(3):
        case 0:
            arrays["about"] = odd_json(str(arrays["about"]).encode(), rng).decode("latin-1")
        case 1:
            shape = arrays[name := pick(list(arrays), rng)].shape
            fill = pick([0, -1, 1 << 40, 0.5, np.nan, np.inf, 1j, "x"], rng)
            arrays[name] = np.full(pick([shape, shape, (), (0,), (2, 2)], rng), fill)
        case 2:
            np.savez(content, **arrays)
            return with_odd_words(content.getvalue(), rng)
    np.savez(content, **arrays)
    return content.getvalue()


def resume(path):
    with trainer() as second:
        second.restore(path)
        list(second.epoch(X, LABELS, 0.1))


FORMATS = {
    **{
        name: (partial(damaged_file, name), partial(generate_with, name))
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    },
    "language.tpu": (
        lambda rng: with_odd_parts(language_model()[1], rng),
        lambda path: systolica.generate(path, "Hi é", max_tokens=2),
    ),
    "training.npz": (damaged_training_state, resume),
}
