"""How well the compiler's cost model predicts the timing model, and how well it chooses.

The prediction is for the layers that have products. The loss is how many more cycles the model
takes than with the best alternative tried: each of its two costliest layers in turn takes the
tiling that the cost model ranks second, and then the fifth.
"""

import statistics

from tests.support.cost_model import (
    cycles_with_rank,
    predicted_and_timed,
    prediction_ratio,
    random_layers,
)

from .support import print_table, public_model

PUBLIC = ("anomaly", "kws", "resnet8", "vww", "wakeword")
RANKS = (1, 4)


def measure(model, preset):
    predicted, timed = predicted_and_timed(model, preset)
    layers = [layer for layer, _ in predicted.most_common(2)]
    others = [cycles_with_rank(model, preset, layer, rank) for layer in layers for rank in RANKS]
    return prediction_ratio(predicted, timed), timed.cycles / min(timed.cycles, *others) - 1


def rows():
    families = {
        "5 public": [public_model(f"{name}.tflite")[0] for name in PUBLIC],
        "8 random": list(map(random_layers, range(8))),
    }
    for name, models in families.items():
        for preset in ("edge-64", "edge-256"):
            ratios, losses = zip(*(measure(model, preset) for model in models), strict=True)
            spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            yield name, preset, spread, f"{statistics.mean(losses):.1%}", f"{max(losses):.1%}"


if __name__ == "__main__":
    print_table(("Networks", "Preset", "Predicted / timed", "Mean loss", "Worst loss"), rows())
