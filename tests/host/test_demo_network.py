import numpy as np
import pytest

from systolica.demo import digits_graph, held_out_digits, load
from systolica.demo.train import make_network
from tests.support.evaluate import evaluate_outputs


def test_network_reads_digits_that_it_has_not_seen():
    graph = digits_graph()
    images, labels = held_out_digits()
    assert (images.shape, images.dtype) == ((360, 8, 8), graph.inputs[0].dtype)
    answers = [evaluate_outputs(graph, image)[0].argmax() for image in images]
    assert np.mean(answers == labels) >= 0.9


@pytest.mark.slow
def test_script_makes_the_stored_network():
    stored, made = load("network.npz"), make_network()
    assert stored.keys() == made.keys()
    for name, value in made.items():  # another BLAS may round a weight the other way
        np.testing.assert_allclose(stored[name], value, rtol=1e-4, atol="scale" not in name)
