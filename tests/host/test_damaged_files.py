import pytest

from tests.support.damage import FORMATS, is_refused


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.slow
def test_a_damaged_file_works_or_gets_a_message(suffix, tmp_path):
    refused = [is_refused(suffix, seed, tmp_path) for seed in range(16, 116)]
    assert 50 < sum(refused) < len(refused)
