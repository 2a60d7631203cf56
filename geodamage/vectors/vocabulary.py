"""The words that publishers and analysts use for damage, and what each means here."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from geodamage.classes import DAMAGED, MODERATE, NO_BUILDINGS, NOT_ASSESSED, SEVERE, SLIGHT
from geodamage.errors import InputError

# The state of one building. Our own classes describe a whole block.
DESTROYED = "destroyed"
POSSIBLY_DAMAGED = "possibly_damaged"
INTACT = "intact"
BUILDING_STATES = (DESTROYED, DAMAGED, POSSIBLY_DAMAGED, INTACT)

_WORDS = {
    SLIGHT: ["slightly damaged", "slight damage"],
    MODERATE: [],
    SEVERE: ["severely damaged"],
    NO_BUILDINGS: ["background"],
    NOT_ASSESSED: ["not analysed", "not analyzed", "unknown", "un-classified", "not applicable"],
    DESTROYED: ["completely destroyed", "collapsed"],
    DAMAGED: [
        *("highly damaged", "moderately damaged"),  # Copernicus until 2017
        *("severe damage", "moderate damage", "moderate damaged", "modurate damaged"),  # UNOSAT
        "damage",
        "major-damage",  # xBD
    ],
    POSSIBLY_DAMAGED: ["possible damage", "possible damaged", "possibly damage"],
    INTACT: [
        "no visible damage",
        "not affected",
        "negligible to slight damage",
        "no-damage",
        "minor-damage",
        "undamaged",
    ],
}


@dataclass(frozen=True)
class Vocabulary:
    """How to read a layer whose labels are not recognised by themselves."""

    column: str | None = None
    words: Mapping[str, str] = field(default_factory=dict)


def fold(word: object) -> str:
    """Drop letter case, accents, spaces and the punctuation between words. Signs carry meaning.

    >>> fold(" No-Damage. "), fold("YIKIK") == fold("yıkık"), fold("> 70%"), fold("-1"), fold("A-")
    ('nodamage', True, '>70%', '-1', 'a-')
    """
    plain = unicodedata.normalize("NFKD", str(word)).casefold().replace("ı", "i")
    plain = re.sub(r"[\s_\u0300-\u036f\u200b\ufeff]", "", plain).removesuffix(".")
    return re.sub(r"(?<=[a-z])[-‐–.,/']+(?=[a-z])", "", plain)


MEANINGS = {fold(word): meaning for meaning, words in _WORDS.items() for word in (meaning, *words)}
# Publishers say these of one building. Said of a block, they name its class.
OF_A_BLOCK = {
    fold("moderately damaged"): MODERATE,
    fold("moderate damage"): MODERATE,
    fold("severe damage"): SEVERE,
}


def meanings(own_words: Mapping[str, str], of_blocks: bool = False) -> dict[str, str]:
    """Return the meaning of every folded word, the user's own included."""
    own: dict[str, str] = {}
    for word, known in own_words.items():
        if fold(known) not in MEANINGS:
            raise InputError(f"--word {word}={known}: {known!r} is not one of {', '.join(_WORDS)}.")
        if own.setdefault(fold(word), MEANINGS[fold(known)]) != MEANINGS[fold(known)]:
            raise InputError(
                f"--word {word}={known}: but for case or accents, that word has another meaning "
                "already. Rename one of the two labels."
            )
    return MEANINGS | (OF_A_BLOCK if of_blocks else {}) | own
