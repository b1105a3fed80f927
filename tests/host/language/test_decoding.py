"""Language models on the golden model and the RTL, against an independent decoder in numpy."""

import ctypes

import numpy as np
import pytest

import systolica
from systolica import LanguageModel, SystolicaError
from systolica_hdl.config import PRESETS
from systolica_sim import toolchain
from tests.support.chips import open_chip
from tests.support.firmware import FIRMWARE, RESULTS, Board
from tests.support.language_models import (
    GPT2,
    LLAMA,
    TOKENS,
    TOLERANCE,
    assert_likeliest,
    reference,
    relative_errors,
    write_checkpoint,
)
from tests.support.needs import need

SMALL = LLAMA | {"hidden_size": 64, "intermediate_size": 96}
UNUSUAL = LLAMA | {
    "hidden_size": 40,
    "head_dim": 10,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "intermediate_size": 900,
    "attention_bias": True,
    "mlp_bias": True,
    "tie_word_embeddings": False,
    "rope_scaling": {"rope_type": "linear", "factor": 3.0},
}
FLOAT_TINY = {"preset": "tiny", "float_lanes": True, "scalar_unit": True}


@pytest.mark.parametrize(
    ("family", "weights", "chip"),
    [
        (LLAMA, "int8", "edge-llm"),
        (LLAMA, "int4", "edge-llm"),
        (LLAMA, "bf16", "v5e-mini"),
        (GPT2, "int8", "v5e"),
        (GPT2, "int4", "v5e-mini"),
        (GPT2, "bf16", "v5e"),
        (UNUSUAL, "int4", "edge-llm"),
        (SMALL | {"num_hidden_layers": 1}, "int8", FLOAT_TINY),
    ],
)
def test_prefill_and_decoding_follow_the_reference(tmp_path, family, weights, chip):
    expected, tolerance = reference(tmp_path, family, weights), TOLERANCE[weights]
    with LanguageModel(tmp_path, chip, weights=weights) as model:
        errors = relative_errors(model.logits(TOKENS[:70]), expected(TOKENS[:70]))
        assert errors.mean() < tolerance and errors.max() < 3 * tolerance
        # The cache holds a longer text by now, and the answer crosses into its second block.
        answer = model.generate(TOKENS[9:70], max_tokens=6).tokens
        assert len(answer) == 6
        assert_likeliest(expected, TOKENS[9:70], answer, tolerance)


@pytest.mark.parametrize(("weights", "error"), [("int8", 0.01), ("int4", 0.13), ("bf16", 1e-9)])
def test_rounded_weights_are_as_near_as_their_bits_allow(tmp_path, weights, error):
    _, values = write_checkpoint(tmp_path, GPT2)
    rounded = systolica.rounded_weights(tmp_path, weights)
    assert rounded.keys() == {name for name, x in values.items() if x.ndim == 2}
    for name, found in rounded.items():
        assert np.linalg.norm(found - values[name]) <= error * np.linalg.norm(values[name])


@pytest.mark.parametrize("family", [LLAMA, GPT2])
def test_a_batch_takes_prompts_of_different_lengths(tmp_path, family):
    expected, prompts = (
        reference(tmp_path, family, "int8"),
        (TOKENS[:3], TOKENS[3:75], TOKENS[9:30]),
    )
    result = systolica.generate(tmp_path, *prompts, max_tokens=5)
    assert result.program.batch == 3
    for prompt, answer in zip(prompts, result.answers, strict=True):
        assert_likeliest(expected, prompt, answer.tokens, TOLERANCE["int8"])
    with pytest.raises(SystolicaError, match="use `answers`"):
        _ = result.text


def test_a_token_costs_its_weights_once_and_only_the_cache_in_use(tmp_path):
    write_checkpoint(tmp_path, max_position_embeddings=4096)
    long, short = (systolica.compile(tmp_path, context=n) for n in (4096, 64))

    def moved(program, context):
        return systolica.estimate(program, context=context - 1).bytes_per_token

    first, second, fourth = (moved(long, context) for context in (64, 128, 256))
    block = 64 * LLAMA["num_hidden_layers"] * 2 * LLAMA["num_key_value_heads"] * (24 + 4)
    assert moved(short, 64) == pytest.approx(first, rel=0.01)
    assert block <= second - first <= 1.2 * block
    assert fourth - second == 2 * (second - first)
    # All entries share one copy of the weights, and four sequences share each fetch.
    assert len(short.image.constants) < 1.3 * first
    assert moved(systolica.compile(tmp_path, context=64, batch=4), 64) < 1.5 * first


@pytest.mark.parametrize(
    ("weights", "chip"), [("int8", "edge-llm"), ("int4", "edge-llm"), ("bf16", "v5e-mini")]
)
def test_the_rtl_equals_the_golden_model_and_its_estimate(tmp_path, weights, chip):
    need(toolchain.find("verilator"), "Verilator")
    expected, prompt = reference(tmp_path, SMALL, weights), TOKENS[:62]
    program = systolica.compile(tmp_path, chip, weights=weights)
    systolica.verify(program)
    first = "verilator" if weights == "int8" else "golden"
    how = {"backend": "verilator", "prefill_backend": first, "check": True}
    result = systolica.generate(program, prompt, max_tokens=4, **how)
    assert_likeliest(expected, prompt, result.tokens, TOLERANCE[weights])
    estimate = systolica.estimate(program, context=64)
    assert estimate.batch_cycles == pytest.approx(result.decoding[-1].cycles, rel=0.03)
    assert result.decoding[0].cycles == result.decoding[1].cycles < result.decoding[2].cycles
    if first == "verilator":
        assert estimate.prefill_cycles == pytest.approx(result.stats()["prefill_cycles"], rel=0.03)


def test_the_c_driver_generates_what_python_does(tmp_path):
    write_checkpoint(folder := tmp_path / "checkpoint", SMALL, num_hidden_layers=1)
    program, prompt = systolica.compile(folder, context=36), TOKENS[:34]
    with LanguageModel(program) as model:
        expected = model.generate(prompt).answers[0]
        score = model.logits([*prompt, *expected.tokens[:-1]])[-1].max()
    assert (len(expected.tokens), expected.stopped_by) == (3, "context")
    systolica.save_c_arrays(program, tmp_path / "model.h")
    with open_chip("edge-llm") as chip:
        board = Board(tmp_path, chip, application=FIRMWARE.with_name("talker.c"))
        content = (tmp_path / "model.bin").read_bytes()
        ctypes.memmove(board.address("file"), content, len(content))
        ids, answer, found = (
            (ctypes.c_int32 * 40)(*prompt),
            (ctypes.c_int32 * 4)(),
            ctypes.c_float(),
        )
        assert board.open() == "OK"
        for count in (0, 37, 34):
            result = board.c.talk(ids, count, answer, ctypes.byref(found))
            assert list(RESULTS)[result] == "BAD_LENGTH"
            assert list(answer) == ([*expected.tokens, 0] if count == 34 else [0] * 4)
    assert found.value == pytest.approx(score, rel=0.05)


def test_float_lanes_alone_do_not_multiply_floats():
    chip = PRESETS["edge-llm"]
    assert chip.has_float_lanes and not chip.bfloat16
    x = np.ones((2, 2), np.float32)
    with pytest.raises(SystolicaError, match="bfloat16"):
        systolica.matmul(x, x, chip, backend="golden")
