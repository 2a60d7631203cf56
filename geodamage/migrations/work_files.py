"""What formats 1 and 2 kept beside the GeoPackage: in `geodamage_work`, and in `map.html`."""

import base64
import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from PIL import Image
from pyproj import Transformer

from geodamage.damage.damage_map import FORMAT, About
from geodamage.damage.tiles import WINDOW
from geodamage.imagery.pictures import Picture, load_pictures
from geodamage.inference.cover_raster import CoverMap, as_geotiff
from geodamage.inference.encoding import Tiles
from geodamage.inference.store import MAP_FOLDER, CoverIndex, stored_path
from geodamage.inference.windows import place_of
from geodamage.migrations.settings import upgrade_calibration
from geodamage.models.folder import bundled_names
from geodamage.project.geopackage import read_facts
from geodamage.project.inputs import Memory, SceneFiles
from geodamage.project.run_store import RunStore
from geodamage.urls import is_remote

OLD_IMAGES = "images.json"
OLD_EARLIER = "earlier.json"
FORMAT_1_AREAS = ["ground_m2", "seen_m2", "standing_m2", "rubble_m2", "built_up_m2", "footprint_m2"]


def old_run_folder(folder: Path, run: str) -> Path:
    """Return where a run kept its files."""
    return folder / "geodamage_work" / f"run-{int(run, 16):x}"


def old_scene_files(folder: Path, run: str, name: str) -> list[SceneFiles]:
    """Return where a run's OLD_IMAGES or OLD_EARLIER were. A URL that format 1 kept is dropped."""
    path = old_run_folder(folder, run) / name
    stored = json.loads(path.read_bytes()) if path.exists() else {"paths": []}
    if not stored["paths"] or any(map(is_remote, stored["paths"])):
        return []
    paths = tuple(os.path.normpath(folder.resolve() / one) for one in stored["paths"])
    return [SceneFiles(paths, stored.get("bands"), stored.get("assume_crs"))]


def old_memory(folder: Path, about: About) -> Memory:
    """Return what a folder that has no `inputs.json` knows of its inputs."""
    files = [
        one
        for name in (OLD_IMAGES, OLD_EARLIER)
        for one in old_scene_files(folder, about.run, name)
    ]
    options = {"model": about.model} if about.model in set(bundled_names()) - {"cct"} else {}
    is_old = read_facts(folder / "damage.gpkg")["format"] < FORMAT
    return Memory(
        files, options, _constant_in(folder / "map.html", "basemapUrl") if is_old else None
    )


def old_pictures(folder: Path, about: About, crs: object) -> tuple[list[Picture], list[Picture]]:
    """Return a run's pictures and close-ups. Where its files are gone, its web map has them."""
    run = old_run_folder(folder, about.run)
    if pictures := load_pictures(run / "pictures.zip"):
        return pictures, load_pictures(run / "close_ups.zip")
    data = _constant_in(folder / "map.html", "data")
    # A page of format 1 does not name its image.
    if not data or data.get("image", about.image_id) != about.image_id:
        return [], []
    to_metres = Transformer.from_crs(4326, crs, always_xy=True)
    pictures, close_ups = (
        [_unplaced(item, to_metres) for item in data[kind]] for kind in ("pictures", "closeUps")
    )
    return pictures, close_ups


def upgrade_run(run: RunStore, facts: Mapping[str, Any], crs: object) -> None:
    """Rewrite a run's chunk files. If any is gone or damaged, `refit` says so when it is run."""
    paths = [run.folder.parent / "chunks" / f"{key}.npz" for key in facts["chunks"]]
    with suppress(
        FileNotFoundError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error
    ):
        if "format" in _arrays(paths[0]):
            _upgrade_cover_maps(run, paths, str(crs))
        else:
            _upgrade_tiles(run, paths, facts.get("rubble_scale", 1), crs)


def _arrays(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, np.load(file) as arrays:
        return dict(arrays)


def _upgrade_cover_maps(run: RunStore, paths: Sequence[Path], crs: str) -> None:
    calibration = upgrade_calibration(json.loads((run.folder / "calibration.json").read_bytes()))
    index = CoverIndex(int(_arrays(paths[0])["stride"]))

    def store(place: str, content: bytes, suffix: str) -> str:
        path = stored_path(f"{MAP_FOLDER}/{place}", content, suffix)
        run.cover_store.save(path, content)
        return path

    for path in paths:
        chunk = _arrays(path)
        place = place_of((chunk["west"], chunk["north"]))
        index.cover[place] = store(place, as_geotiff(_cover_map(chunk, ""), crs), ".tif")
        if "before_valid" in chunk:
            index.before[place] = store(
                place, as_geotiff(_cover_map(chunk, "before_"), crs), ".tif"
            )
        outlines = shapely.get_parts(shapely.from_wkb(bytes(chunk["wkb"])))
        tiles = Tiles(
            chunk["block_ids"], chunk["windows"], chunk["masks"], chunk["vectors"], outlines
        )
        index.tiles[place] = store(place, tiles.to_bytes(), ".tiles")
    run.save_index(index, calibration)


def _cover_map(chunk: Mapping[str, Any], prefix: str) -> CoverMap:
    brightness, *shares = (
        chunk[prefix + name] for name in ("brightness", "valid", "blurred", "unreadable")
    )
    no_tone = np.zeros_like(brightness)
    layers = [
        chunk[prefix + "probabilities"],
        [brightness, no_tone, *shares],
        chunk[prefix + "feature_bytes"],
    ]
    return CoverMap(
        float(chunk["west"]), float(chunk["north"]), np.concatenate(layers, dtype=np.float32)
    )


def _upgrade_tiles(run: RunStore, paths: Sequence[Path], rubble_scale: float, crs: object) -> None:
    """Chunks of format 1 hold each tile's areas, but no cover map."""
    tables = []
    vectors = []
    for chunk in map(_arrays, paths):
        if len(chunk["block_ids"]):
            table = pd.DataFrame(chunk["windows"], columns=WINDOW)
            table.insert(0, "block_id", pd.array(chunk["block_ids"], "str"))
            table[FORMAT_1_AREAS] = chunk["evidence"].astype(float)
            table["geometry"] = shapely.get_parts(shapely.from_wkb(bytes(chunk["tile_bytes"])))
            tables.append(table)
            vectors.append(chunk["vectors"])
    tiles = gpd.GeoDataFrame(pd.concat(tables, ignore_index=True), crs=crs)
    tiles[["earlier_roof_m2", "lost_m2", "rejected_m2"]] = 0.0
    tiles["building_m2"] = tiles.standing_m2 + tiles.rubble_m2
    weighed_m2 = tiles.rubble_m2 * rubble_scale
    rate = (weighed_m2 / (tiles.standing_m2 + weighed_m2)).fillna(0)
    tiles["damaged_m2"] = tiles.building_m2 * rate
    run.save_tiles(tiles, np.concatenate(vectors))


def _constant_in(page: Path, name: str) -> Any:
    """Read a value back from a page's script. None if the page is gone, or holds no such value."""
    try:
        found = re.findall(rf"\n  const {name} = (.*);\r?\n".encode(), page.read_bytes())
        return json.loads(found[-1])
    except (FileNotFoundError, IndexError, ValueError):
        return None


def _unplaced(item: dict[str, Any], to_metres: Transformer) -> Picture:
    latitudes, longitudes = np.transpose(item["corners"])
    (west, east, _), (north, _, south) = np.round(to_metres.transform(longitudes, latitudes), 3)
    content = base64.b64decode(item["url"].partition(",")[2])
    pixel_m = round((east - west) / Image.open(io.BytesIO(content)).width, 3)
    return Picture(item["when"], (west, south, east, north), pixel_m, content)
