"""How an operator is refused, and how a model's refusals are put to the user."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from systolica_hdl.errors import SystolicaError

SEE_THE_MANUAL = "docs/operators.md lists the supported operators and their limits."
_PLACES_SHOWN = 6


class Unsupported(Exception):
    """Why one operator cannot run, as a clause about it: "its weights are shuffled"."""


class TooLarge(Unsupported):
    """A tensor, or the work of computing constants, is beyond a limit."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def refusal(problems: Mapping[str, Sequence[object]], remedy: str = SEE_THE_MANUAL) -> str:
    """The message for a model's problems, each given with the operators that have it."""
    lines = ["Systolica cannot run this model."]
    for problem, places in problems.items():
        shown = ", ".join(map(str, places[:_PLACES_SHOWN]))
        if len(places) > _PLACES_SHOWN:
            shown += f" and {len(places) - _PLACES_SHOWN} more"
        lines.append(f"  {problem} ({'operators' if len(places) > 1 else 'operator'} {shown})")
    return "\n".join([*lines, remedy])


class Problem(NamedTuple):
    """Why a layer, which is this `operator` of the model, cannot run, and what to do about it."""

    layer: str
    operator: str
    reason: str
    remedy: str = SEE_THE_MANUAL


class Refusal(SystolicaError):
    """A model cannot run, for all of these problems. One with no layer is the whole model's."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems
        layers: dict[str, list[str]] = defaultdict(list)
        for problem in dict.fromkeys(problems):
            if problem.layer:
                layers[f"{problem.operator}: {problem.reason}"].append(problem.layer)
        general = (f"  {problem.reason}" for problem in problems if not problem.layer)
        remedies = dict.fromkeys(problem.remedy for problem in problems if problem.remedy)
        super().__init__(refusal(layers, "\n".join([*general, *remedies])))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Refusal, (self.problems,)
