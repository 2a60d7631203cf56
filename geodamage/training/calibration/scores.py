"""How a model did on ground that it never saw."""

import geopandas as gpd
import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, precision_score, recall_score, roc_auc_score

from geodamage.assess.accuracy import calibration_error, figures
from geodamage.assess.assessment import Assessment, assess
from geodamage.assess.settings import Settings
from geodamage.assess.vote import block_chances
from geodamage.classes import GRADES, LIKELY, NO_BUILDINGS, SLIGHT, grade
from geodamage.models.folder import Model
from geodamage.training.calibration.left_out import LeftOut
from geodamage.training.data.grounds import FALLEN, STANDING

ON_A_BUILDING_M = 2  # from its centre
Scores = dict[str, float]


def scores(left_out: LeftOut, model: Model) -> Scores:
    """Return every figure that the ground's labels allow."""
    found = assess(left_out.chunks, left_out.layout, model, Settings())
    sites, likely = found.collapses, found.collapses[found.collapses.certainty == LIKELY]
    result = site_scores(left_out, sites)
    result |= {f"likely_{name}": value for name, value in site_scores(left_out, likely).items()}
    if left_out.is_counted and found.buildings is not None:
        known = fallen_or_standing(found.buildings)
        chances = known.p_collapsed.fillna(0)
        result["footprint_auroc"] = roc_auc_score(known.truth == FALLEN, chances)
    result |= _block_scores(_with_truth(found))
    return {name: round(value, 3) for name, value in result.items()}


def fallen_or_standing(buildings: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Leave out the damaged and doubtful buildings, which may look like either."""
    return buildings[buildings.truth.isin([FALLEN, STANDING])]


def site_scores(left_out: LeftOut, sites: gpd.GeoDataFrame) -> Scores:
    """Score sites by the buildings under them, or on intact ground by how few they are."""
    if left_out.layout.footprints is None:
        area_m2 = left_out.layout.area.area
        return {"sites_a_km2": len(sites) / area_m2 * 1e6, "share": sites.area.sum() / area_m2}
    known = fallen_or_standing(left_out.layout.footprints)
    near, _ = sites.sindex.query(known.representative_point(), "dwithin", distance=ON_A_BUILDING_M)
    fell, hit = known.truth == FALLEN, np.isin(np.arange(len(known)), near)
    result = {"recall": float(recall_score(fell, hit, zero_division=1))}
    if left_out.is_counted:
        result["precision"] = float(precision_score(fell, hit, zero_division=1))
        result["f1"] = float(f1_score(fell, hit))
    return result


def graded_blocks(left_out: LeftOut, model: Model) -> pd.DataFrame:
    """Return the seen blocks that have a `truth`, with their chance of each grade."""
    return _with_truth(assess(left_out.chunks, left_out.layout, model, Settings()))


def _with_truth(found: Assessment) -> pd.DataFrame:
    blocks = found.blocks.join(block_chances(found.tiles), on="block_id")
    # A razed square that is drawn as empty is as much a miss as one drawn `slight`.
    as_safe = {"damage": SLIGHT, "damage_rate": 0.0} | {
        name: float(name == SLIGHT) for name in GRADES
    }
    blocks.loc[blocks.damage == NO_BUILDINGS, list(as_safe)] = list(as_safe.values())
    blocks = blocks[blocks.rate.notna() & blocks.damage.isin(GRADES)].drop(columns="geometry")
    return blocks.assign(truth=blocks.rate.map(grade))


def _block_scores(blocks: pd.DataFrame) -> Scores:
    result: Scores = {"blocks": len(blocks)}
    if (blocks.rate == 0).any():
        result["false_alarms"] = float((blocks.damage[blocks.rate == 0] != SLIGHT).mean())
    if 0 < (blocks.truth == SLIGHT).sum() < len(blocks):
        agreement = figures(blocks.truth, blocks.damage)
        right = (blocks.damage == blocks.truth).to_numpy()
        result |= {
            "kappa": agreement["kappa"],
            "weighted_kappa": agreement["weighted_kappa"],
            "auroc": roc_auc_score(blocks.truth != SLIGHT, blocks.damage_rate),
            # A model may borrow its rates. This one is of its own classes alone.
            "own_auroc": roc_auc_score(blocks.truth != SLIGHT, -blocks[SLIGHT]),
            "raised_by_rate": float(blocks.raised_by_rate.mean()),
            "calibration_error": calibration_error(blocks.confidence.to_numpy(), right),
        }
    return result
