import pytest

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
