"""GeoPackages of formats 1 and 2. A copy is rewritten, one format at a time."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import CRS
from rasterio.errors import RasterioError
from rasterio.windows import Window

from geodamage.classes import LIKELY, NO_COLLAPSE_SEEN, NOT_ASSESSED, STANDING
from geodamage.damage import totals
from geodamage.damage.damage_map import FORMAT, LAYERS, About
from geodamage.damage.roads import road_network, road_segments
from geodamage.damage.scenes import dated, scene_table
from geodamage.damage.sites import site_ids
from geodamage.errors import InputError
from geodamage.files import file_digest
from geodamage.geometry import join_touching, multipolygons
from geodamage.imagery.nodata import black_or_white, read_shown
from geodamage.imagery.opening import as_imagery, open_scenes
from geodamage.imagery.reader import Imagery
from geodamage.imagery.scene import CELLS, PATCHES, Scene, Signature
from geodamage.imagery.sources import opened
from geodamage.labels.answers import BEFORE
from geodamage.labels.edits import Editor
from geodamage.labels.images import Images
from geodamage.labels.listing import LISTED_COLUMNS
from geodamage.labels.log import (
    CORRECTION,
    QUESTION_COLUMNS,
    TYPED,
    Log,
    as_labels,
    label_ids,
    no_questions,
    outline_ids,
)
from geodamage.labels.rule import find_claims
from geodamage.labels.site_ids import no_sites
from geodamage.labels.subjects import BLOCK, LABEL_COLUMNS, OUTLINE, SITE, STAMPS, SUBJECTS
from geodamage.migrations.work_files import OLD_EARLIER, OLD_IMAGES, old_scene_files
from geodamage.options import export_names, listed
from geodamage.project.geopackage import (
    column_names,
    layer_names,
    read_facts,
    read_layer,
    read_record,
    reading,
    replace_layers,
    write_facts,
    write_record,
)
from geodamage.project.inputs import SceneFiles
from geodamage.urls import file_name
from geodamage.vectors.attributes import prefix_clashing_columns

UNRECORDED = "cause not recorded"  # of unseen ground
RENAMED = {"damaged_buildings": "collapsed_buildings"}
TONES = (PATCHES * CELLS) ** 2  # in a signature
WHOLLY_SEEN = 0.95
RESOLVED = ["verified", "verified_before", "review", "review_reason", "review_rank"]
PATCH_COLUMNS = ["block_id", "area_m2", "latitude", "longitude"]
Parts = dict[str, gpd.GeoDataFrame]
Facts = dict[str, Any]


def upgrade_geopackage(copy: Path, folder: Path, editor: Editor) -> None:
    """Rewrite a copy of a GeoPackage in the current format.

    Args:
        copy: The file to change.
        folder: Where the original lies, perhaps with its work folder and its other outputs.
        editor: Who typed the labels that name no author.
    """
    facts = read_facts(copy)
    with reading(copy):
        parts = _from_format_1(copy, facts, editor) if facts["format"] == 1 else read_record(copy)
        _from_format_2(copy, facts, parts, folder)
    write_record(copy, parts)
    write_facts(copy, facts)


def recognise_old_images(
    log: Log, maps: Sequence[About], open_imagery: Callable[[], Imagery | None]
) -> Log:
    """Describe the images that format 1 knew by an id alone, if they are among today's scenes."""
    names = dict(zip(log.labels.image_id, log.labels.image, strict=True))
    names |= {about.image_id: about.inputs["image"] for about in maps}
    unknown = sorted(names.keys() - log.images.ids)
    if not (unknown and (imagery := open_imagery())):
        return log
    for image_id in unknown:
        if scenes := _scenes_named(image_id, names[image_id], imagery.scenes):
            log = log.with_images(Images.of(image_id, scene_table(as_imagery(scenes, imagery.crs))))
    return log


def with_old_signatures(
    rows: gpd.GeoDataFrame, about: About, scenes: Sequence[Scene], crs: str
) -> gpd.GeoDataFrame:
    """Return a map's table of scenes. If format 1 left it no signatures, try some scenes'."""
    if (rows.tones != b"").all():
        return rows
    named = _scenes_named(about.image_id, about.inputs["image"], scenes)
    if not named:
        return rows
    known = rows.iloc[0]
    return scene_table(as_imagery(named, crs)).assign(**known[["acquired", "taken", "credit"]])


def with_stand_in_signatures(rows: gpd.GeoDataFrame, about: About) -> gpd.GeoDataFrame:
    """Sign a scene that format 1 knew by an id alone, so that its labels fit it once merged."""
    if (rows.tones != b"").all():
        return rows
    letters = np.frombuffer(hashlib.sha256(about.image_id.encode()).digest(), np.uint8)
    return rows.assign(tones=np.resize(letters, TONES).astype(np.float32).tobytes())


# Format 2


def _from_format_2(copy: Path, facts: Facts, parts: Parts, folder: Path) -> None:
    """Its sites had no probability, its labels no thumbnails, and its scenes fewer facts."""
    crs = parts["blocks"].crs
    facts["columns"] = _our_columns(copy, facts, parts)
    own_prefixed = prefix_clashing_columns(parts["blocks"], list(RENAMED.values()))
    parts["blocks"] = own_prefixed.rename(columns=RENAMED)
    if "buildings" in parts:
        buildings = parts["buildings"]
        parts["buildings"] = prefix_clashing_columns(buildings, ["reason"]).assign(
            state=buildings.state.replace(STANDING, NO_COLLAPSE_SEEN),
            reason=buildings.state.map({NOT_ASSESSED: UNRECORDED}).astype("str"),
        )
    parts["collapses"] = parts["collapses"].assign(p_collapsed=np.nan)
    parts["scenes"] = _scenes(facts, parts, folder)
    if earlier := _open(old_scene_files(folder, facts["run"], OLD_EARLIER), crs):
        parts["earlier_scenes"] = scene_table(earlier)
    own = Images.of(facts["image_id"], parts["scenes"])
    images = Images(parts["images"], Images.empty(crs).thumbnails).merged(own)
    parts["images"] = images.scenes
    parts["image_thumbnails"] = images.thumbnails
    parts.setdefault("asked", no_questions())
    shown = parts["register"].shown
    parts["register"] = parts["register"].assign(
        worksite_id=pd.Series(index=shown.index, dtype="str"),
        issue=pd.Series(facts.get("issue", 1), shown.index, "Int64").where(shown),
        image_id=pd.Series(facts["image_id"], shown.index, "str").where(shown),
    )

    names = ["map.html", "report.html", "review.html", "summary.csv"]
    names += ["accuracy.json", "estimate.json", "refit.json"]
    names += [name for kind in facts.get("exports", []) for name in export_names(kind)]
    digests = {name: file_digest(folder / name) for name in names}
    facts["files"] = {name: [digest] for name, digest in digests.items() if digest}
    facts["chunks"] = len(facts["chunks"])
    facts["format"] = FORMAT
    for gone in ("rubble_scale", "views", "dates", "basemap"):
        facts.pop(gone, None)


def _our_columns(copy: Path, facts: Facts, parts: Parts) -> dict[str, list[str]]:
    """List our columns in every layer. Format 2 did so only for those that take labels."""
    added = {
        "admin": [*totals.COLUMNS, *RENAMED],
        "labels": LISTED_COLUMNS,
        "questions": [*QUESTION_COLUMNS, "collapsed", "answers", "current", BEFORE, *STAMPS],
        "vanished_sites": ["site_id", "certainty", "area_m2", "latitude", "longitude", "change"],
    }
    present = layer_names(copy)
    columns = dict(facts["columns"])
    for name in set(facts["layers"]) & set(LAYERS) - set(columns):
        known = [*parts.get(name, []), *added.get(name, [])]
        # A layer that was renamed is known again by these.
        columns[name] = [c for c in known if name not in present or c in column_names(copy, name)]
    return columns


def _scenes(facts: Facts, parts: Parts, folder: Path) -> gpd.GeoDataFrame:
    """Join what was recorded of the scenes with their signatures, dates and credit."""
    blocks = parts["blocks"]
    signed = parts["images"][parts["images"].image_id == facts["image_id"]].reset_index(drop=True)
    if signed.empty and (imagery := _format_1_imagery(facts, folder, blocks.crs)):
        signed = scene_table(imagery)
    if signed.empty:
        unknown = {"corners": [(0.0,) * 4], "tones": [b""], "tolerance": [0.0]}
        signed = gpd.GeoDataFrame(
            unknown, geometry=[shapely.box(*blocks.total_bounds)], crs=blocks.crs
        )
    scenes = signed[[*Signature._fields, "geometry"]].assign(
        image=facts["inputs"]["image"], position=0, acquired="", credit="", behind=False, grey=False
    )
    if len(recorded := parts.get("scenes", [])) == len(scenes):
        scenes = scenes.assign(**recorded[["image", "acquired", "behind"]], position=recorded.given)
    return dated(scenes.assign(taken=scenes.acquired), facts["dates"], facts.get("credit"))


def _open(files: Sequence[SceneFiles], crs: CRS) -> Imagery | None:
    with suppress(InputError):
        for paths, bands, assume_crs in files:
            return as_imagery(*open_scenes(paths, bands, assume_crs, crs.to_string()))
    return None


# Format 1


def _from_format_1(copy: Path, facts: Facts, editor: Editor) -> Parts:
    """Make a record of its layers, which were its only one, and mark their outlines."""
    present = [name for name in layer_names(copy) if name in LAYERS and name in facts["layers"]]
    layers = {name: read_layer(copy, name) for name in present}
    facts["columns"] = {name: list(layer.columns) for name, layer in layers.items()}
    facts["columns"] |= {"blocks": facts.pop("block_columns"), "collapses": PATCH_COLUMNS}
    facts["dates"] = listed(facts["acquired"])
    facts["exports"] = ["geojson", "kml"]  # it may hold either

    for name in layers.keys() & SUBJECTS.keys() - {BLOCK.layer}:
        layer = read_layer(copy, name, exact=True)
        drawn = _drawn(layer) if name == SITE.layer else layer.get("state", layer.geometry).isna()
        renamed = prefix_clashing_columns(layer, [*LABEL_COLUMNS, "drawn"])  # the user's own
        marked = renamed.assign(**{OUTLINE: outline_ids(layer.geometry).mask(drawn)})
        replace_layers(copy, {name: marked})
        ours = PATCH_COLUMNS if name == SITE.layer else list(renamed.columns)
        facts["columns"][name] = [*ours, OUTLINE]

    crs = layers["blocks"].crs
    labels = _labels(layers.pop("labels"), editor) if "labels" in layers else Log.empty(crs).labels
    history = {"log": labels, "images": Images.empty(crs).scenes, "register": no_sites(crs)}
    return _results(layers, facts["columns"]["blocks"]) | history


def _results(layers: Parts, block_columns: Sequence[str]) -> Parts:
    """Return the layers as results, less all that the analyst added."""
    # A polygon that the analyst drew or split off is no block, though its label is kept.
    blocks = layers["blocks"].filter(block_columns).dropna(subset=["block_id", "damage"])
    if blocks.block_id.duplicated().any():
        blocks = blocks.dissolve("block_id", as_index=False)
    blocks = blocks.drop(columns=RESOLVED)
    unseen = blocks[blocks.damage == NOT_ASSESSED][["geometry"]].assign(cause=UNRECORDED)
    sites = _sites(layers["collapses"])
    results = layers | {
        "blocks": blocks.sort_values("block_id", ignore_index=True),
        "collapses": sites,
        "heaps": sites[["geometry"]],
        "admin": layers["admin"].drop(columns=[*totals.COLUMNS[1:], *RENAMED], errors="ignore"),
        "unseen": unseen.reset_index(drop=True),
    }
    if "roads" in layers:
        results["roads"] = _segments(layers["roads"], blocks)
    if "buildings" in layers:
        known = layers["buildings"].dropna(subset="state").reset_index(drop=True)
        results["buildings"] = known.assign(p_collapsed=np.nan)
    return results


def _sites(patches: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Join the patches that the borders of blocks had cut. The largest part speaks for each."""
    patches = patches[~_drawn(patches)].sort_values("area_m2", ascending=False, kind="stable")
    wholes, whole = join_touching(shapely.make_valid(patches.geometry.to_numpy()))
    largest = patches[["block_id", "latitude", "longitude"]].groupby(whole).first()
    sites = gpd.GeoDataFrame(largest, geometry=multipolygons(wholes), crs=patches.crs)
    sites.insert(0, "site_id", site_ids(sites.geometry))
    sites = sites.assign(certainty=LIKELY, area_m2=sites.area.round())
    return sites.sort_values("site_id", ignore_index=True)


def _segments(roads: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Which part of a block went unseen was not recorded, so it may be any street around it."""
    doubtful = blocks[blocks.seen_share < WHOLLY_SEEN]
    network = road_network(roads[roads.length > 0])
    return road_segments(network, blocks.make_valid().union_all(), doubtful)


def _drawn(patches: gpd.GeoDataFrame) -> pd.Series:
    return patches[PATCH_COLUMNS].isna().any(axis=1)


def _labels(rows: gpd.GeoDataFrame, editor: Editor) -> gpd.GeoDataFrame:
    """Return the labels as a log's. They have no time, and a typed one replaces all before it."""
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
    return labels


def _format_1_imagery(facts: Facts, folder: Path, crs: CRS) -> Imagery | None:
    """Open the map's images, if they are still at hand and the same."""
    files = old_scene_files(folder, facts["run"], OLD_IMAGES)
    if not (imagery := _open(files, crs)):
        return None
    # Its id does not outlive a change of decoder, but a file that nobody has touched is the same.
    created = datetime.fromisoformat(facts["created"]).timestamp()
    stats = [Path(path).stat() for path in files[0].paths]
    untouched = all(max(stat.st_mtime, stat.st_ctime) < created for stat in stats)
    same = untouched or _scenes_named(facts["image_id"], facts["inputs"]["image"], imagery.scenes)
    return imagery if same else None


def _scenes_named(image_id: str, names: str, scenes: Sequence[Scene]) -> list[Scene]:
    """Return the scenes that format 1 knew by this id and these names, if all are here."""
    parts = image_id.split("+")
    found = [scene for scene in scenes if _format_1_id(scene) in parts]
    # The id is sorted, so only the names say which scene was first.
    by_name = {file_name(scene.path): scene for scene in found}
    in_order = [by_name[name] for name in names.split(", ") if name in by_name]
    named = found if len(parts) == 1 else in_order
    return named if len(named) == len(parts) else []


def _format_1_id(scene: Scene) -> str | None:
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
