"""How an operator is refused, and how a model's refusals are put to the user."""

from collections.abc import Mapping, Sequence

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
