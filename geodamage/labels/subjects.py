"""The four things that can be labelled, and what can be said of each."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from geodamage.classes import (
    BLOCK_CLASSES,
    COLLAPSED,
    CONFIRMED,
    DAMAGED,
    FALSE,
    LIKELY,
    MODERATE,
    NO_BUILDINGS,
    NO_COLLAPSE_SEEN,
    NO_RUBBLE_SEEN,
    NOT_ASSESSED,
    POSSIBLE,
    POSSIBLY_COLLAPSED,
    RUBBLE_ON_ROAD,
    SEVERE,
    SLIGHT,
    STANDING,
)
from geodamage.vectors.vocabulary import DESTROYED, INTACT, MEANINGS, fold

OUTLINE = "outline_id"
# What labelling adds to a layer. From the hidden ones, edits are found.
STAMPS = ["edited_by", "edited_at"]
HIDDEN = ["verified_before", *STAMPS, OUTLINE]
LABEL_COLUMNS = ["verified", "unconfirmed", "review", "review_reason", *HIDDEN]
STATUS_BEFORE = "status_before"  # of sites, and hidden too
MODEL_STATE = "model_state"  # in the layer of buildings, whose `state` takes a person's word


@dataclass(frozen=True)
class Subject:
    """A kind of feature whose layer has a `verified` column."""

    name: str
    layer: str
    key: str  # the column that names a feature in every run
    answer: str  # the column of the model's own answer
    scale: tuple[str, ...]  # the model's answers and the analyst's, the most reassuring first
    choices: tuple[str, ...]  # the analyst's
    if_drawn: str | None = None  # what a feature is, that the analyst drew and said nothing of
    synonyms: Mapping[str, str] = field(default_factory=dict)

    def answers(self, features: pd.DataFrame) -> pd.Series:
        """Return what the model says of each feature."""
        return features[self.answer]

    def final(self, features: pd.DataFrame) -> pd.Series:
        """Return the analyst's answer where there is one, and else the model's."""
        return features.verified.where(features.verified.isin(self.choices), self.answers(features))

    def rank(self, answers: pd.Series) -> pd.Series:
        """Return each answer's place on the scale, or NaN for a word that is not on it."""
        places = {word: place for place, word in enumerate(self.scale)}
        # The model's word for what only a person can call standing.
        return answers.replace(NO_COLLAPSE_SEEN, STANDING).map(places).astype(float)

    def understood(self, typed: pd.Series) -> pd.Series:
        """Return typed words as our own. Others stay as they are, and blanks become null."""
        known = {fold(word): word for word in self.choices} | dict(self.synonyms)
        words = typed.astype("str").str.strip()
        meant = words.map(lambda word: known.get(fold(word), word), na_action="ignore")
        return meant.where(words != "").astype("str")


_AS_A_BLOCK = {DESTROYED: SEVERE, INTACT: SLIGHT} | {name: name for name in BLOCK_CLASSES}
BLOCK = Subject(
    name="block",
    layer="blocks",
    key="block_id",
    answer="damage",
    scale=(NO_BUILDINGS, SLIGHT, NOT_ASSESSED, MODERATE, SEVERE),
    choices=BLOCK_CLASSES,
    synonyms={word: _AS_A_BLOCK[means] for word, means in MEANINGS.items() if means in _AS_A_BLOCK},
)
SITE = Subject(
    name="site",
    layer="collapses",
    key="site_id",
    answer="certainty",
    scale=(FALSE, POSSIBLE, LIKELY, CONFIRMED),
    choices=(CONFIRMED, FALSE),
    if_drawn=CONFIRMED,
)
BUILDING = Subject(
    name="building",
    layer="buildings",
    key=OUTLINE,
    answer="state",
    scale=(STANDING, NOT_ASSESSED, DAMAGED, POSSIBLY_COLLAPSED, COLLAPSED),
    choices=(COLLAPSED, POSSIBLY_COLLAPSED, DAMAGED, STANDING, NOT_ASSESSED),
    if_drawn=NOT_ASSESSED,
    synonyms={DESTROYED: COLLAPSED, INTACT: STANDING},
)
ROAD = Subject(
    name="road",
    layer="roads",
    key=OUTLINE,
    answer="access",
    scale=(NO_RUBBLE_SEEN, NOT_ASSESSED, RUBBLE_ON_ROAD),
    choices=(RUBBLE_ON_ROAD, NO_RUBBLE_SEEN, NOT_ASSESSED),
    if_drawn=NOT_ASSESSED,
)
SUBJECTS = {subject.layer: subject for subject in (BLOCK, SITE, BUILDING, ROAD)}
