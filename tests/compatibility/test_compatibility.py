"""What was written against a release, or stored with one, keeps working."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import systolica
from tests.compatibility.surface import surface
from tests.support.tools import tool

FOLDER = Path(__file__).parent
RELEASES = [path for path in FOLDER.iterdir() if path.name[0].isdigit()]


def stored(pattern):
    paths = [path for release in RELEASES for path in sorted(release.glob(pattern))]
    return pytest.mark.parametrize("path", paths, ids=lambda p: str(p.relative_to(FOLDER)))


def test_the_surface_is_the_one_promised():
    promised, found = set((FOLDER / "surface.txt").read_text().splitlines()), set(surface())
    assert not promised - found, "released programs rely on these"
    assert not found - promised, "add these to surface.txt, if they are to be kept for ever"


@stored("*.toml")
def test_a_config_file_means_the_same_chip(path):
    config, meant = systolica.load_config(path), json.loads(path.with_suffix(".json").read_text())
    assert meant.items() <= (asdict(config) | {"identity": config.identity}).items()


@stored("*.s")
def test_assembly_means_the_same_program(path):
    assert systolica.compile(path) == systolica.load_program(path.with_suffix(".tpu"))


@pytest.mark.parametrize("backend", ["golden", "verilator"])
@stored("*.tpu")
def test_a_program_gives_the_same_results(path, backend):
    if backend == "verilator":
        tool(backend)
    with np.load(path.with_suffix(".npz")) as arrays:
        result = systolica.run(path, arrays["input"], backend=backend, carry_state=True)
        assert result.program.target.extensions, "it ran on today's chip"
        assert bool(result.program.config.extensions) == (path.parent.name != "1.0")
        for name, found in (result.outputs | result.taps).items():
            np.testing.assert_array_equal(found, arrays[name], strict=True)


@stored("large/*.tpu")
def test_a_program_for_a_slice_or_a_v5e_gives_the_same_results(path):
    with np.load(path.with_suffix(".npz")) as arrays:
        for name, found in systolica.run(path, arrays["input"], backend="golden").outputs.items():
            np.testing.assert_array_equal(found, arrays[name], strict=True)


@stored("language/*.tpu")
def test_a_language_model_gives_the_same_answer(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    (answer,) = systolica.generate(path, expected["prompt"], max_tokens=4).answers
    assert list(answer.tokens) == expected["tokens"]


@stored("training/checkpoint.npz")
def test_training_goes_on_from_a_checkpoint(path):
    """A later compiler may sum in another order."""
    how = {"slice": "1x1", "batch": 2, "optimizer": "adamw", "backend": "golden"}
    with systolica.Trainer([4, 2], **how) as trainer, np.load(path.with_stem("after")) as after:
        trainer.restore(path)
        assert len(list(trainer.epoch(np.eye(4), np.array([0, 1, 1, 0]), 0.1))) == 1
        for name, found in trainer.parameters.items():
            np.testing.assert_allclose(found, after[name], atol=1e-4)
