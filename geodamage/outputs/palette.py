"""One scale for every output. Running light to dark, it survives colour blindness and print."""

from typing import NamedTuple

from geodamage.classes import MODERATE, NO_BUILDINGS, NOT_ASSESSED, SEVERE, SLIGHT


class Swatch(NamedTuple):
    colour: str
    label: str
    opacity: float = 0.6


# Nothing is green: under 50% damaged is not safe.
CLASSES = {
    SEVERE: Swatch("#a50f15", "Severe: over 70% damaged", 0.7),
    MODERATE: Swatch("#f47b20", "Moderate: 50-70% damaged"),
    SLIGHT: Swatch("#ffe699", "Slight: under 50% damaged", 0.45),
    NO_BUILDINGS: Swatch("#c9d3dc", "No buildings", 0.25),
    NOT_ASSESSED: Swatch("#303030", "Not assessed: not seen", 0.9),  # always hatched
}
COLLAPSE = Swatch("#e600ff", "Collapse (rubble)")  # outlined, so that the class shows through
REVIEW = Swatch("#0b5cff", "To be checked by a person")
DISAGREES = Swatch("#00d5e8", "Disagrees with the reference")
# Each step of the damage rate, with the rate at which it ends.
RATES = [
    (0.1, Swatch("#fff3c4", "Under 10% damaged")),
    (0.3, Swatch("#ffdd75", "10-30%")),
    (0.5, Swatch("#fdb147", "30-50%")),
    (0.7, Swatch(CLASSES[MODERATE].colour, "50-70%")),
    (1.01, Swatch(CLASSES[SEVERE].colour, "Over 70%", 0.7)),
]
