"""Opening a GeoPackage of format 1, whose layers were its only record."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from rasterio.errors import RasterioError
from rasterio.windows import Window

from geodamage.classes import LIKELY, NOT_ASSESSED
from geodamage.damage import totals
from geodamage.damage.damage_map import LAYERS, About, DamageMap
from geodamage.damage.roads import road_network, road_segments
from geodamage.damage.sites import site_ids
from geodamage.geometry import join_touching, multipolygons
from geodamage.imagery.nodata import black_or_white, read_shown
from geodamage.imagery.scene import Scene
from geodamage.imagery.sources import opened
from geodamage.labels.edits import Editor
from geodamage.labels.images import no_images
from geodamage.labels.log import CORRECTION, TYPED, Log, as_labels, label_ids, outline_ids
from geodamage.labels.rule import find_claims
from geodamage.labels.site_ids import no_sites
from geodamage.labels.subjects import BLOCK, OUTLINE, SITE
from geodamage.project.geopackage import History, layer_names, read_layer, reading
from geodamage.urls import file_name

UNRECORDED = "cause not recorded"  # of unseen ground
WHOLLY_SEEN = 0.95
RESOLVED = ["verified", "verified_before", "review", "review_reason", "review_rank"]


def results(path: Path, about: About) -> DamageMap:
    """Return the layers as today's results, less all that the analyst added."""
    names = [name for name in layer_names(path) if name in LAYERS and name in about.layers]
    layers = {name: read_layer(path, name) for name in names if name != "labels"}
    with reading(path):
        # A polygon that the analyst drew or split off is no block, though its label is kept.
        blocks = layers["blocks"].filter(about.columns["blocks"])
        blocks = blocks.dropna(subset=["block_id", "damage"])
        if blocks.block_id.duplicated().any():
            blocks = blocks.dissolve("block_id", as_index=False)
        blocks = blocks.drop(columns=RESOLVED)
        unseen = blocks[blocks.damage == NOT_ASSESSED][["geometry"]].assign(cause=UNRECORDED)
        layers |= {
            "blocks": blocks.sort_values("block_id", ignore_index=True),
            "collapses": _sites(layers["collapses"]),
            "admin": layers["admin"].drop(columns=totals.COLUMNS[1:], errors="ignore"),
            "unseen": unseen.reset_index(drop=True),
        }
        layers["heaps"] = layers["collapses"][["geometry"]]
        if "roads" in layers:
            layers["roads"] = _stretches(layers["roads"], blocks)
        if "buildings" in layers:
            known = layers["buildings"].dropna(subset="state").reset_index(drop=True)
            layers["buildings"] = known.assign(p_collapsed=np.nan)
        return DamageMap(about, **layers)


def _sites(patches: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Join the patches that the borders of blocks had cut. The largest part speaks for each."""
    patches = patches[~_drawn(patches)].sort_values("area_m2", ascending=False, kind="stable")
    wholes, whole = join_touching(shapely.make_valid(patches.geometry.to_numpy()))
    largest = patches[["block_id", "latitude", "longitude"]].groupby(whole).first()
    sites = gpd.GeoDataFrame(largest, geometry=multipolygons(wholes), crs=patches.crs)
    sites.insert(0, "site_id", site_ids(sites.geometry))
    sites = sites.assign(certainty=LIKELY, area_m2=sites.area.round())
    return sites.sort_values("site_id", ignore_index=True)


def _stretches(roads: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Which part of a block went unseen was not recorded, so it may be any street around it."""
    doubtful = blocks[blocks.seen_share < WHOLLY_SEEN]
    network = road_network(roads[roads.length > 0])
    return road_segments(network, blocks.make_valid().union_all(), doubtful)


def _drawn(patches: gpd.GeoDataFrame) -> pd.Series:
    return patches[["block_id", "area_m2", "latitude", "longitude"]].isna().any(axis=1)


def view(layer: gpd.GeoDataFrame, name: str) -> gpd.GeoDataFrame:
    """Return a layer so that its edits can be found as today's are."""
    if name == BLOCK.layer:
        return layer.filter([*RESOLVED, BLOCK.key, "damage", "geometry"])
    # A `verified` column in one of these was the user's own.
    drawn = _drawn(layer) if name == SITE.layer else layer.get("state", layer.geometry).isna()
    return layer[["geometry"]].assign(**{OUTLINE: outline_ids(layer.geometry).mask(drawn)})


def history(path: Path, crs: object, editor: Editor) -> History:
    """Return the labels as a log. They have no time, and a typed one replaces all before it."""
    if "labels" not in layer_names(path):
        return History(Log.empty(crs), no_sites(crs))
    rows = read_layer(path, "labels")
    with reading(path):
        typed = rows.source == TYPED
        labels = as_labels(
            rows.assign(
                subject=BLOCK.name,
                feature_id=rows.block_id,
                verified=BLOCK.understood(rows.verified),
                purpose=CORRECTION,
                author=rows.source.mask(typed, editor.name),
            )
        )
    named = labels.assign(author=labels.source + labels.image_id)  # alike in every copy
    labels["label_id"] = label_ids(named)
    for row in labels.index[typed]:
        under = find_claims(labels.geometry[[row]], BLOCK, labels[:row])
        labels.at[row, "replaces"] = under.label_id.tolist()
    return History(Log(labels, no_images(crs)), no_sites(crs))


def scenes_named(image_id: str, names: str, scenes: Sequence[Scene]) -> list[Scene]:
    """Return the scenes that format 1 knew by this id and these names, if all are here."""
    parts = image_id.split("+")
    found = [scene for scene in scenes if _fingerprint(scene) in parts]
    # The id is sorted, so only the names say which scene was first.
    by_name = {file_name(scene.path): scene for scene in found}
    in_order = [by_name[name] for name in names.split(", ") if name in by_name]
    named = found if len(parts) == 1 else in_order
    return named if len(named) == len(parts) else []


def _fingerprint(scene: Scene) -> str | None:
    """Hash some decoded pixels, as format 1 did."""
    found = []
    with suppress(RasterioError), opened(scene.source) as source:
        across, size = (4, 32) if source.dtypes[0] == "uint8" else (12, 96)
        for row, column in product((np.arange(across) + 0.5) / across, repeat=2):
            window = Window(int(column * source.width), int(row * source.height), size, size)
            with suppress(RasterioError):
                values, shown = read_shown(source, scene.bands, scene.pixel_m, window=window)
                if (shown := shown & ~black_or_white(values)).any():
                    found.append(values[:, shown].astype(np.float32))
    found = [patch for patch in found if np.ptp(patch)] or found
    return hashlib.sha256(np.hstack(found).tobytes()).hexdigest()[:12] if found else None
