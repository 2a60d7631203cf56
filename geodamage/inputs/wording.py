"""The words that publishers and analysts use for damage, and what each means here."""

import re
import unicodedata
from collections.abc import Mapping

from geodamage.classes import MODERATE, NO_BUILDINGS, NOT_ASSESSED, SEVERE, SLIGHT
from geodamage.errors import InputError

# The state of one building. Our own classes describe a whole block.
DESTROYED, DAMAGED, POSSIBLE, INTACT = "destroyed", "damaged", "possibly_damaged", "intact"
BUILDING_STATES = (DESTROYED, DAMAGED, POSSIBLE, INTACT)

_WORDS = {
    SLIGHT: ["slightly damaged"],
    MODERATE: [],
    SEVERE: ["severely damaged"],
    NO_BUILDINGS: ["background"],
    NOT_ASSESSED: ["not analysed", "not analyzed", "unknown", "un-classified", "not applicable"],
    DESTROYED: ["completely destroyed", "collapsed"],
    DAMAGED: [
        *("highly damaged", "moderately damaged"),  # Copernicus until 2017
        *(
            "severe damage",
            "moderate damage",
            "moderate damaged",
            "modurate damaged",
            "damage",
        ),  # UNOSAT
        "major-damage",  # xBD
    ],
    POSSIBLE: ["possible damage", "possible damaged", "possibly damage"],
    INTACT: [
        "no visible damage",
        "not affected",
        "negligible to slight damage",
        "no-damage",
        "minor-damage",
        "undamaged",
    ],
}


def fold(word: object) -> str:
    """Drop letter case, accents, spaces and punctuation.

    >>> fold(" No-Damage "), fold("YIKIK") == fold("yıkık")
    ('nodamage', True)
    """
    return re.sub(
        r"[\W_]", "", unicodedata.normalize("NFKD", str(word)).casefold().replace("ı", "i")
    )


MEANINGS = {fold(word): meaning for meaning, words in _WORDS.items() for word in (meaning, *words)}


def meanings(own_words: Mapping[str, str]) -> dict[str, str]:
    """Return the meaning of every folded word, the user's own included."""
    for word, known in own_words.items():
        if fold(known) not in MEANINGS:
            raise InputError(f"--word {word}={known}: {known!r} is not one of {', '.join(_WORDS)}.")
    return MEANINGS | {fold(word): MEANINGS[fold(known)] for word, known in own_words.items()}
