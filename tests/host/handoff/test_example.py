import runpy

import numpy as np
import pytest

import systolica
from systolica.demo import digits_graph, held_out_digits
from tests.support.needs import ROOT


@pytest.mark.slow
def test_the_chip_works_inside_another_amaranth_design():
    example = runpy.run_path(str(ROOT / "examples" / "inside_a_design.py"), run_name="__main__")
    golden = systolica.run(digits_graph(), held_out_digits()[0][0], "tiny", backend="golden")
    np.testing.assert_array_equal(example["scores"], golden.output)
