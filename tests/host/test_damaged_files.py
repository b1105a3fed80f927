from dataclasses import replace

import pytest

import systolica
from tests.support import damaged_checkpoints
from tests.support.damage import FORMATS, is_refused


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.slow
def test_a_damaged_file_works_or_gets_a_message(suffix, tmp_path):
    refused = [is_refused(suffix, seed, tmp_path) for seed in range(16, 116)]
    assert 50 < sum(refused) < len(refused)


@pytest.mark.parametrize("name", damaged_checkpoints.FORMATS)
@pytest.mark.slow
def test_a_damaged_checkpoint_works_or_gets_a_message(name, tmp_path):
    refused = [is_refused(name, seed, tmp_path, damaged_checkpoints.FORMATS) for seed in range(16)]
    assert 0 < sum(refused) < len(refused)


def test_a_stored_truth_value_serves_as_its_number(tmp_path):
    (path := tmp_path / "model.tpu").write_bytes(damaged_checkpoints.language_model()[1])
    expected = systolica.generate(path, "Hi", max_tokens=2).answers
    systolica.save_program(replace(systolica.load_program(path), batch=True), path)
    assert systolica.generate(path, "Hi", max_tokens=2).answers == expected
