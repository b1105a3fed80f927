"""A language model whose heads, feed-forward columns and vocabulary a slice's chips share."""

import pytest

import systolica
from systolica import LanguageModel, SystolicaError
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
from tests.support.tools import tool

UNEVEN = LLAMA | {"hidden_size": 72, "num_attention_heads": 9, "num_key_value_heads": 3}


@pytest.mark.parametrize(
    ("family", "weights"),
    [(UNEVEN | {"num_hidden_layers": 1}, "int8"), (GPT2 | {"n_head": 6, "n_layer": 1}, "bf16")],
)
def test_heads_need_not_divide_by_the_chips(tmp_path, family, weights):
    expected, tolerance = reference(tmp_path, family, weights), TOLERANCE[weights]
    program = systolica.compile(tmp_path, weights=weights, slice="2x2", batch=2)
    systolica.save_program(program, tmp_path / "slice.tpu")
    with LanguageModel(tmp_path / "slice.tpu") as model:
        assert model.program == program
        assert relative_errors(model.logits(TOKENS[:20]), expected(TOKENS[:20])).mean() < tolerance
        for answer in model.generate(TOKENS[:5], TOKENS[5:12], max_tokens=4).answers:
            assert_likeliest(expected, answer.prompt_tokens, answer.tokens, tolerance)


@pytest.mark.slow
def test_the_rtl_equals_the_golden_model_with_two_all_reduces_a_layer(tmp_path):
    tool("verilator")
    expected = reference(tmp_path, UNEVEN, "bf16")
    program = systolica.compile(tmp_path, weights="bf16", slice="2x2", batch=8)
    systolica.verify(program)
    how = {"backend": "verilator", "prefill_backend": "golden", "check": True}
    result = systolica.generate(program, TOKENS[:6], max_tokens=2, **how)
    assert_likeliest(expected, TOKENS[:6], result.tokens, TOLERANCE["bf16"])
    estimate = systolica.estimate(program, context=6)
    assert estimate.batch_cycles == pytest.approx(result.decoding[0].cycles, rel=0.05)
    assert sum(layer.operator == "ALL_REDUCE" for layer in estimate.layers) == 2 * 2


def test_more_chips_than_heads_are_refused(tmp_path):
    write_checkpoint(tmp_path)
    with pytest.raises(SystolicaError, match="8 chips cannot share 4 heads"):
        systolica.compile(tmp_path, slice="2x4")
