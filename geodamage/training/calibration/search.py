"""Choosing a model's free numbers. Each ground counts alike, however large it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from geodamage.assess.assessment import measure
from geodamage.assess.sites import find_sites, rubble_pieces
from geodamage.classes import GRADES, LIKELY, MODERATE_FROM, SLIGHT
from geodamage.cover.cover_map import read_cover
from geodamage.labels.adaptation import SLIP
from geodamage.models.card import CoverCalibration
from geodamage.models.folder import Model, moved_along_scale
from geodamage.training.calibration.left_out import LeftOut
from geodamage.training.calibration.scores import (
    Scores,
    fallen_or_standing,
    graded_blocks,
    site_scores,
)
from geodamage.training.data.grounds import FALLEN

GRIDS = {
    "faint_ruin": (0.002, 0.004, 0.006, 0.008, 0.01, 0.014, 0.02, 0.03, 0.05, 0.08, 0.15),
    "possible_from": (0.03, 0.05, 0.07, 0.1, 0.13, 0.17, 0.24, 0.33, 0.45),
    "possible_m2": (16, 48, 96, 192, 384, 768, 1536),
    "likely_from": (0.1, 0.15, 0.2, 0.27, 0.35, 0.45, 0.55, 0.7, 0.85, 0.95),
    "head_shift": tuple(np.arange(-2, 3.1, 0.25).tolist()),  # logits
}
# The haze rule was set on Caraballeda's cloud, and the soft threshold's shape on Amatrice. Rubble
# is spread by a house's width, as a search would spread it until a site was a whole quarter. No
# site is likely until that is chosen.
START = CoverCalibration(
    pale=170,
    hint_of_cloud=0.001,
    lone_from=0.7,
    faintest_rubble=0.025,
    above_usual=1.5,
    plain_ruin=0.14,
    sure_from=0.8,
    rubble_rise=0.85,
    rubble_slope=2,
    bare_discount=2,
    rubble_scale=1.25,
    site_discount=1,
    spread_m=8,
    possible_m2=96,
    likely_from=1,
    roof_from=0.55,
    gone_below=0.3,
    lost_m2=96,
)
# What intact ground may show. More would bury the true sites in a list that no one can check.
MOST_SITES_A_KM2, MOST_LIKELY_A_KM2, MOST_FALSE_ALARMS = 20, 2, 0.03
LIKELY_PRECISION = 0.9


@dataclass
class Search:
    """Chooses values, and records them for the card."""

    grounds: Sequence[LeftOut]
    chosen: dict[str, float] = field(default_factory=dict)

    def best(self, name: str, merit: Callable[[float], tuple[float, ...]]) -> float:
        """Return the value of most merit. Merits start with the limits that must be kept."""
        self.chosen[name] = max(GRIDS[name], key=merit)
        return self.chosen[name]

    def cover(self) -> CoverCalibration:
        """Return how to read the cover map: for rates, then sites, then footprints."""

        def rates(least: float) -> tuple[float, float]:
            return _rate_merit(self.grounds, replace(START, faint_ruin=least))

        rule = replace(START, faint_ruin=self.best("faint_ruin", rates))
        return _with_footprint_odds(self.grounds, self._sites(rule))

    def _sites(self, rule: CoverCalibration) -> CoverCalibration:
        """Find as many collapses as intact ground allows, and call likely only the surest."""

        @cache
        def pieces(tried: CoverCalibration) -> list[pd.DataFrame]:
            return [_rubble_pieces(ground, tried) for ground in self.grounds]

        @cache
        def merit(tried: CoverCalibration) -> tuple[float, float]:
            of_any_size = pieces(replace(tried, possible_m2=0))
            found = _site_scores(self.grounds, of_any_size, tried, likely_only=False)
            return -max(found.get("sites_a_km2", 0), MOST_SITES_A_KM2), found["f1"]

        def at_best(tried: CoverCalibration) -> tuple[float, float]:
            return max(merit(replace(tried, possible_from=p)) for p in GRIDS["possible_from"])

        def likely(least: float) -> tuple[float, ...]:
            tried = replace(rule, likely_from=least)
            found = _site_scores(self.grounds, pieces(tried), tried, likely_only=True)
            return (
                -max(found.get("sites_a_km2", 0), MOST_LIKELY_A_KM2),
                min(found.get("precision", 1), LIKELY_PRECISION),
                -least,
            )

        area_m2 = self.best("possible_m2", lambda m2: at_best(replace(rule, possible_m2=m2)))
        rule = replace(rule, possible_m2=area_m2)
        least = self.best("possible_from", lambda p: merit(replace(rule, possible_from=p)))
        rule = replace(rule, possible_from=least)
        return replace(rule, likely_from=self.best("likely_from", likely))

    def head(self, model: Model) -> Model:
        """Move the head of a model that borrows its rates along the damage scale."""

        def merit(shift: float) -> tuple[float, float]:
            moved = moved_along_scale(model, shift)
            tables = [(g.is_counted, graded_blocks(g, moved)) for g in self.grounds]
            # On ground that is not counted, only the intact blocks have a true class.
            intact = [blocks.damage != SLIGHT for counted, blocks in tables if not counted]
            alarms = float(np.concatenate([[False], *intact]).mean())
            likelihood = sum(_log_likelihood(blocks) for counted, blocks in tables if counted)
            return -max(alarms, MOST_FALSE_ALARMS), likelihood

        return moved_along_scale(model, self.best("head_shift", merit))


def _rate_merit(grounds: Sequence[LeftOut], calibration: CoverCalibration) -> tuple[float, float]:
    """Prefer rates near the true ones, in slight and damaged blocks alike."""
    errors, alarms = [], []
    for ground in grounds:
        tiles = measure(ground.chunks, ground.layout, calibration).tiles
        sums = tiles.groupby("block_id")[["damaged_m2", "building_m2"]].sum()
        said = (sums.damaged_m2 / sums.building_m2)[sums.building_m2 > 100]
        true = ground.layout.blocks.set_index("block_id").rate.reindex(said.index)
        if ground.is_counted:
            errors.append(((said - true) ** 2).groupby(true >= MODERATE_FROM).mean().mean())
        elif true.notna().any():
            alarms += list(said >= MODERATE_FROM)
    return -max(sum(alarms) / max(len(alarms), 1), MOST_FALSE_ALARMS), -float(np.mean(errors))


def _rubble_pieces(ground: LeftOut, calibration: CoverCalibration) -> pd.DataFrame:
    covers = ((chunk, read_cover(chunk.cover, calibration)) for chunk in ground.chunks)
    return pd.concat([rubble_pieces(chunk, cover, calibration) for chunk, cover in covers])


def _site_scores(
    grounds: Sequence[LeftOut],
    pieces: Sequence[pd.DataFrame],
    calibration: CoverCalibration,
    likely_only: bool,
) -> Scores:
    """Return the mean of each figure over the grounds that give it."""
    rows = []
    for ground, own in zip(grounds, pieces, strict=True):
        sites = find_sites(own, ground.layout, calibration)
        rows.append(site_scores(ground, sites[sites.certainty == LIKELY] if likely_only else sites))
        if ground.ground.survey == "outlines":  # a ruin that nobody outlined is no false site
            rows[-1].pop("precision", None)
    return dict(pd.DataFrame(rows).mean())


def _footprints(grounds: Sequence[LeftOut], calibration: CoverCalibration) -> list[pd.DataFrame]:
    """Return each counted ground's seen footprints, with `p_collapsed` and whether they `fell`."""
    tables = []
    for ground in (ground for ground in grounds if ground.is_counted):
        known = fallen_or_standing(measure(ground.chunks, ground.layout, calibration).buildings)
        known = known.dropna(subset="p_collapsed")
        tables.append(known.assign(fell=known.truth == FALLEN).filter(["p_collapsed", "fell"]))
    return tables


def _with_footprint_odds(
    grounds: Sequence[LeftOut], calibration: CoverCalibration
) -> CoverCalibration:
    """Fit a footprint's chance of having collapsed to the rubble under it."""
    tables = _footprints(grounds, calibration)
    table = pd.concat(tables, ignore_index=True)
    # Two standing buildings to each fallen one, as in a badly hit town.
    weights = np.concatenate([_balanced(part.fell) * (2 - part.fell) for part in tables])
    slope, offset = _log_odds_line(table.p_collapsed, table.fell, weights)
    slope *= calibration.collapsed_slope
    even = calibration.collapsed_from * np.exp(-offset / slope)
    return replace(
        calibration, collapsed_from=round(float(even), 3), collapsed_slope=round(slope, 3)
    )


def fit_confidence(mapped: Sequence[tuple[LeftOut, Model]]) -> tuple[float, float]:
    """Return the slope and offset that turn a vote's odds into the odds of being right."""
    tables = [
        graded_blocks(ground, replace(model, card=replace(model.card, confidence=(1.0, 0.0))))
        for ground, model in mapped
    ]
    blocks = pd.concat(tables, ignore_index=True)
    # A town worth mapping has about as many damaged blocks as slight ones.
    weights = np.concatenate([_balanced(table.truth == SLIGHT) for table in tables])
    slope, offset = _log_odds_line(blocks.confidence, blocks.damage == blocks.truth, weights)
    return round(slope, 3), round(offset, 3)


def _balanced(sides: pd.Series) -> pd.Series:
    """Weigh rows so that each side adds up to 1."""
    return 1 / sides.groupby(sides).transform("size")


def _log_odds_line(chances: pd.Series, outcomes: pd.Series, weights: pd.Series) -> list[float]:
    """Fit outcomes to the log-odds of chances. A doubt each way keeps the fit finite."""
    odds = np.r_[logit(chances.clip(1e-3, 1 - 1e-3)), 0, 0]
    fitted = LogisticRegression().fit(
        odds[:, None], np.r_[outcomes, False, True], np.r_[weights / weights.mean(), 1, 1]
    )
    return [float(fitted.coef_[0, 0]), float(fitted.intercept_[0])]


def _log_likelihood(blocks: pd.DataFrame) -> float:
    """Allow for reference classes that no picture supports, as where houses were swept away."""
    chances = blocks[list(GRADES)].to_numpy()
    right = chances[np.arange(len(blocks)), blocks.truth.map(GRADES.index).to_numpy(int)]
    logs = np.log((1 - SLIP) * right + SLIP / len(GRADES))
    return float(logs @ _balanced(blocks.truth == SLIGHT))
