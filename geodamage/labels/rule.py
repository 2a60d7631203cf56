"""The one rule that turns the log into `verified`, for blocks, sites, buildings and roads alike.

1. A label speaks of each feature that it covers most of. Only its own can dismiss a drawn one.
2. It is in doubt there if it was given for other pixels or another outline, or without a look.
3. An author's later label replaces their own. One in doubt replaces no sound one.
4. A label in doubt may raise the model's answer. One that would lower it is held back.
5. Of the rest the worst stands, and if they disagree the feature is flagged.
"""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import NOT_ASSESSED
from geodamage.geometry import as_areas
from geodamage.labels.log import SURVEY, TYPED, Log, superseded
from geodamage.labels.subjects import SITE, Subject

NOT_A_CLASS = "verified is not a class"
DISAGREE = "labels disagree"
ANOTHER_IMAGE = "verified was given for another image"
ANOTHER_OUTLINE = "verified was given for another outline"
SHOWS_MORE = "more shows here than when it was verified"
NOT_LOOKED_AT = "a file of labels did not assess it"
STANDS = "in use"
HELD_BACK = "held back until confirmed"
REPLACED = "replaced"
OUTWEIGHED = "a worse label stands"
TAKEN_BACK = "takes a label back"

# Overlap over union, from which a label is for this very feature, and for much the same outline.
SAME_FEATURE = 0.999
SAME_GROUND = 0.8
OTHER_PIXELS = 0.02  # of a label's ground. Less is the seam between two scenes
GROWTH = 1.25  # of a site, beyond what its outline varies by from image to image


@dataclass(frozen=True)
class Verdicts:
    """What the log says of some features."""

    # As the features' rows: `verified`, `unconfirmed`, the `doubt` about either, and a `reason`
    # to review them in words.
    features: pd.DataFrame
    labels: pd.Series  # what became of each label that speaks of one, by its row in the log


def resolve(features: gpd.GeoDataFrame, subject: Subject, log: Log, image_id: str) -> Verdicts:
    """Apply the rule to features that were mapped from an image."""
    claims = find_claims(features.geometry, subject, log.labels)
    if claims.empty:  # as in every new map, where the steps below would only take time
        return Verdicts(_for_every_feature(pd.DataFrame(), features), pd.Series(dtype="str"))
    claims["rank"] = subject.rank(claims.verified)
    claims = claims[~_dismisses_a_drawing(claims, features, subject)].reset_index(drop=True)
    claims["model"] = subject.rank(subject.answers(features)).reindex(claims.feature).to_numpy()
    claims["doubt"] = _doubts(claims, subject, log, image_id)
    claims["sound"] = claims.doubt == ""

    replaced = _replaced(claims)
    taken_back = ~replaced & claims.verified.isna()
    held = ~replaced & ~claims.sound & (claims["rank"] < claims.model)
    counting = claims[~replaced & ~taken_back & ~held]
    standing = _worst(counting)
    waiting = _worst(claims[held & ~claims.feature.isin(standing.index)])

    shown = pd.concat([standing, waiting])
    doubt = shown.doubt.mask(~shown.verified.isin(subject.choices), NOT_A_CLASS)
    reason = doubt + (", so " + waiting.verified + " is held back").reindex(shown.index).fillna("")
    conflicts = _conflicts(counting, claims[taken_back], standing)
    reason = (conflicts.reindex(reason.index).fillna("") + "; " + reason).str.strip("; ")
    verdicts = pd.DataFrame(
        {
            "verified": standing.verified,
            "unconfirmed": waiting.verified,
            "doubt": doubt,
            "reason": reason,
        }
    )

    stands = claims.verified == claims.feature.map(standing.verified).astype("str")
    fates = np.select(
        [replaced, taken_back, held, stands], [REPLACED, TAKEN_BACK, HELD_BACK, STANDS], OUTWEIGHED
    )
    # A label that speaks of several features is in use if it is so for any of them.
    in_use_last = claims.assign(fate=fates).sort_values("fate", key=lambda fate: fate == STANDS)
    return Verdicts(
        _for_every_feature(verdicts, features), in_use_last.groupby("label").fate.last()
    )


def _for_every_feature(verdicts: pd.DataFrame, features: pd.DataFrame) -> pd.DataFrame:
    columns = ["verified", "unconfirmed", "doubt", "reason"]
    filled = verdicts.reindex(index=features.index, columns=columns).astype("str")
    return filled.fillna({"doubt": "", "reason": ""})


def with_review_reason(features: gpd.GeoDataFrame, more: pd.Series) -> gpd.GeoDataFrame:
    """Add a reason to review each feature, or "" for none."""
    reason = (features.review_reason.fillna("") + "; " + more.astype("str")).str.strip("; ")
    return features.assign(review=reason != "", review_reason=reason.where(reason != ""))


def without_authors(reasons: pd.Series) -> pd.Series:
    """Leave out of reasons to review who said what, as reporters' names are private."""
    return reasons.str.replace(f"{DISAGREE}: [^;]*", DISAGREE, regex=True)


def find_claims(shapes: gpd.GeoSeries, subject: Subject, labels: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return a row for each `label` and each `feature` that it speaks of, with its columns."""
    labels = labels[(labels.subject == subject.name) & (labels.purpose != SURVEY)]
    grounds = as_areas(labels.geometry.to_numpy())
    label, feature = shapes.sindex.query(grounds, "intersects")
    grounds = grounds[label]
    outlines = as_areas(shapes.to_numpy()[feature])
    ground_m2 = shapely.area(grounds)
    feature_m2 = shapely.area(outlines)
    shared_m2 = shapely.area(shapely.intersection(outlines, grounds))

    claims = pd.DataFrame(labels.iloc[label]).reset_index(names="label")
    is_spot = shapely.get_dimensions(claims.geometry.to_numpy()) == 0
    claims = claims.assign(
        feature=shapes.index[feature],
        geometry=grounds,
        alike=np.where(is_spot, 1, shared_m2 / (feature_m2 + ground_m2 - shared_m2)),
        growth=feature_m2 / ground_m2,
    )
    # A site's outline changes with the image, so a label that lies in one is still for it.
    lies_in_it = (shared_m2 > ground_m2 / 2) & (is_spot | (subject is SITE))
    claims = claims[(shared_m2 > feature_m2 / 2) | lies_in_it]
    # Features can overlap. A label whose own feature is still here is for that one alone.
    own = claims.alike > SAME_FEATURE
    return claims[own | ~claims.label.isin(claims.label[own])].reset_index(drop=True)


def _dismisses_a_drawing(
    claims: pd.DataFrame, features: gpd.GeoDataFrame, subject: Subject
) -> pd.Series:
    """Find the labels that would do away with a drawn feature, but were for another outline.

    That outline is the one which the drawing has taken the place of.
    """
    drawn = features.index[features.drawn] if subject.if_drawn else []
    dismisses = claims.verified.isna() | (claims["rank"] == 0)
    return dismisses & claims.feature.isin(drawn) & (claims.alike <= SAME_FEATURE)


def _doubts(claims: pd.DataFrame, subject: Subject, log: Log, image_id: str) -> pd.Series:
    """Return why each label may not hold for its feature, or "" for a sound one."""
    grounds = gpd.GeoSeries(claims.geometry)
    changed_m2 = log.images.changed_m2(grounds, claims.image_id, image_id)
    new_image = changed_m2 > 0
    new_pixels = changed_m2 > OTHER_PIXELS * grounds.area
    # Even a few new pixels can show a collapse.
    shows_more = new_image & (claims.model > subject.rank(claims.mapped))
    if subject is SITE:  # a quarry is in every image, so new pixels alone reopen no false site
        grown = claims.growth > np.where(new_image, GROWTH, 2)
        reassures = claims["rank"] < claims.model
        doubts = {SHOWS_MORE: (shows_more | grown) & reassures}
    else:
        doubts = {
            ANOTHER_IMAGE: new_pixels | shows_more,
            ANOTHER_OUTLINE: claims.alike < SAME_GROUND,
            NOT_LOOKED_AT: (claims.verified == NOT_ASSESSED) & (claims.source != TYPED),
        }
    return pd.Series(np.select(list(doubts.values()), list(doubts), ""), claims.index, "str")


def _replaced(claims: pd.DataFrame) -> pd.Series:
    """Find the labels that a later one has replaced at their feature.

    Two points in a block can be of two houses, so neither replaces the other.
    """
    voice = claims.groupby(["feature", "author", "longitude", "latitude"], dropna=False).ngroup()
    firm = claims.sound | claims.verified.isna()  # only these can replace a sound label
    by_firm = superseded(claims, claims.feature, voice, firm)
    by_doubtful = superseded(claims, claims.feature, voice, ~firm)
    return by_firm | (by_doubtful & ~claims.sound)


def _worst(claims: pd.DataFrame) -> pd.DataFrame:
    """Return each feature's worst label, and a sound one if there is a choice."""
    in_order = claims.sort_values(["rank", "sound", "time", "label_id"], na_position="first")
    return in_order.drop_duplicates("feature", keep="last").set_index("feature")


def _conflicts(counting: pd.DataFrame, clearing: pd.DataFrame, standing: pd.DataFrame) -> pd.Series:
    """Say who said what, for each feature where someone would have it other than it stands."""
    stands = counting.verified == counting.feature.map(standing.verified).astype("str")
    clearing = clearing[clearing.question_id.isna()]  # "cannot tell" disputes nothing
    since = standing.time.reindex(clearing.feature).set_axis(clearing.index)
    objections = pd.concat([counting[~stands & counting.sound], clearing[clearing.time > since]])
    sides = pd.concat([counting[stands & counting.feature.isin(objections.feature)], objections])
    words = sides.verified.fillna("cleared") + " (" + sides.author.str.replace(";", ",") + ")"
    listed = words.groupby(sides.feature).agg(lambda said: ", ".join(dict.fromkeys(said)))
    return f"{DISAGREE}: " + listed.astype("str")
