"""The cost model against the timing model, on random networks."""

import pytest

from tests.support.cost_model import (
    cycles_with_rank,
    predicted_and_timed,
    prediction_ratio,
    random_layers,
)


@pytest.mark.parametrize("seed", range(4))
def test_it_predicts_the_cycles_and_no_runner_up_is_much_faster(seed):
    graph, preset = random_layers(seed, layers=3), ("edge-64", "edge-256")[seed % 2]
    predicted, timed = predicted_and_timed(graph, preset)
    assert prediction_ratio(predicted, timed) == pytest.approx(1, abs=0.15)
    ((layer, _),) = predicted.most_common(1)
    best, *others = (cycles_with_rank(graph, preset, layer, rank) for rank in (0, 1, 4))
    assert best == timed.cycles, "pruning lost the cheapest tiling"
    assert timed.cycles <= 1.1 * min(others)
