"""Drawing the next token from the chip's logits: the host's only arithmetic in generation."""

import math
from dataclasses import dataclass

import numpy as np

from systolica_hdl.errors import SystolicaError


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Logits are divided by the `temperature`. Of the `top_k` likeliest tokens, the fewest that
    have a probability of `top_p` together are drawn from.

    With none of the three, or a temperature of 0, the chip's own choice of the likeliest stands.
    """

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= (self.temperature or 0) < math.inf:
            raise SystolicaError(f"the temperature must be 0 or more, not {self.temperature}")
        if self.top_k is not None and self.top_k < 1:
            raise SystolicaError(f"top_k must be at least 1, not {self.top_k}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise SystolicaError(f"top_p must be above 0 and at most 1, not {self.top_p}")
        if self.seed < 0:
            raise SystolicaError(f"the seed must be 0 or more, not {self.seed}")

    @property
    def is_greedy(self) -> bool:
        if self.temperature is None:
            return self.top_k is None and self.top_p is None
        return self.temperature == 0

    def draw(self, logits: np.ndarray, random: np.random.Generator) -> int:
        if not np.isfinite(logits).all():
            raise SystolicaError("the model's logits are not finite, so no token can be drawn")
        likeliest = np.argsort(-logits, kind="stable")[: self.top_k]
        scores = logits[likeliest].astype(np.float64)
        with np.errstate(over="ignore"):
            totals = np.exp((scores - scores[0]) / (self.temperature or 1)).cumsum()
        last = np.searchsorted(totals, (self.top_p or 1) * totals[-1])
        return int(likeliest[np.searchsorted(totals, random.random() * totals[last])])

    def describe(self) -> str:
        if self.is_greedy:
            return "the chip chose each token, as the likeliest"
        given = ", ".join(
            f"{key} {value}" for key, value in vars(self).items() if value is not None
        )
        return f"the host drew each token from the chip's logits, with {given}"
