"""Accuracy against a reference, in sentences that need no statistics."""

from collections.abc import Mapping
from typing import Any

from geodamage.classes import MODERATE, SEVERE, SLIGHT
from geodamage.labels.reference import COLLAPSE, NO_COLLAPSE
from geodamage.outputs.rendering import counted, number, percent

Figures = Mapping[str, Any]  # as `validation.accuracy` returns them
# What the reference says of a block, the gravest first.
CALLED = {
    SEVERE: "calls severe",
    COLLAPSE: "marks with a collapse",
    MODERATE: "calls moderate",
    SLIGHT: "calls slight",
    NO_COLLAPSE: "marks as free of collapses",
}
MAPPED = {COLLAPSE: "with a collapse", NO_COLLAPSE: "with no collapse"}


def by_class(found: Figures) -> list[str]:
    """Say what the map made of each class in the reference, the gravest first.

    >>> by_class({"confusion": {"severe": {"slight": 6, "moderate": 0, "severe": 22}}})
    ['Of 28 blocks that the reference calls severe, the map found 22 and showed 6 as slight.']
    """
    rows = found["confusion"]
    return [_of_class(name, rows[name]) for name in CALLED if name in rows]


def _of_class(name: str, mapped: Mapping[str, int]) -> str:
    blocks = counted(sum(mapped.values()), "block")
    verb = "agreed on" if name in (SLIGHT, NO_COLLAPSE) else "found"
    text = f"Of {blocks} that the reference {CALLED[name]}, the map {verb} {number(mapped[name])}"
    others = [
        f"{number(count)} {MAPPED.get(other) or 'as ' + other.replace('_', ' ')}"
        for other, count in mapped.items()
        if count and other != name
    ]
    return f"{text} and showed {', '.join(others)}." if others else f"{text}."


def kappa(found: Figures) -> str:
    """Give the figures that a specialist asks for."""
    low, high = (number(end, 2) for end in found["kappa_95"])
    text = (
        f"Kappa {number(found['kappa'], 2)} (95% interval {low} to {high}), overall accuracy "
        f"{percent(found['overall_accuracy'])}, on {counted(found['blocks'], 'block')}."
    )
    if found["without_class"]:
        text += f" Blocks left without a class count as wrong: {number(found['without_class'])}."
    return text


def coverage(found: Figures) -> str:
    """Give the accuracy on what was seen, where that is not all."""
    seen = found["seen"]
    if not seen or seen["blocks"] == found["blocks"]:
        return ""
    return (
        f"The map saw {percent(found['coverage'])} of the reference blocks. On those "
        f"{number(seen['blocks'])}, kappa is {number(seen['kappa'], 2)} and overall accuracy "
        f"{percent(seen['overall_accuracy'])}."
    )
