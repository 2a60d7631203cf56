"""Measuring a finished map again, from what its run kept, with no pass over the image."""

import json
from dataclasses import asdict

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.damage.assessment import Measurements, measure
from geodamage.damage.damage_map import About, DamageMap
from geodamage.damage.tiles import WINDOW
from geodamage.damage.vote import count_on_blocks
from geodamage.errors import OutputError
from geodamage.inference.layout import Layout, load_layout, save_layout
from geodamage.inference.margins import StoredCover
from geodamage.inference.store import ChunkStore
from geodamage.models.card import Calibration, read_calibration
from geodamage.models.folder import Model, load_model
from geodamage.project.folder import OutputFolder
from geodamage.workflows.kept import MODEL

LAYOUT = "layout"
CALIBRATION = "calibration.json"
FORMAT_1_AREAS = ["ground_m2", "seen_m2", "standing_m2", "rubble_m2", "built_up_m2", "footprint_m2"]


def keep_for_refit(
    folder: OutputFolder, about: About, layout: Layout, calibration: Calibration
) -> None:
    """Keep what `measure` takes beside the chunks.

    A model that borrows its cover map has no calibration in its card, and the lender may change.
    """
    save_layout(layout, folder.run_file(about, LAYOUT))
    folder.run_file(about, CALIBRATION).write_text(json.dumps(asdict(calibration)))


def measure_again(folder: OutputFolder, damage_map: DamageMap) -> tuple[Model, Measurements]:
    """Return the model that a map was first made with, and what its cover maps show."""
    about = damage_map.about
    if not folder.run_file(about, MODEL).exists():
        raise _gone(folder)
    model = load_model(folder.run_file(about, MODEL))
    if not has_cover(folder, about):
        return model, _from_format_1(folder.chunks, damage_map)
    kept = kept_cover(folder, about)
    return model, measure(kept.chunks(), kept.layout, kept.calibration)


def has_cover(folder: OutputFolder, about: About) -> bool:
    """Say whether a run's chunks hold cover maps, which those of format 1 do not."""
    return folder.chunks.format_of(about.chunks[0]) > 1


def kept_cover(folder: OutputFolder, about: About) -> StoredCover:
    """Return a run's cover maps, with what it takes to read them."""
    try:
        layout = load_layout(folder.run_file(about, LAYOUT))
        calibration = json.loads(folder.run_file(about, CALIBRATION).read_text())
    except (OSError, ValueError, KeyError) as error:
        raise _gone(folder) from error
    return StoredCover(folder.chunks, about.chunks, layout, read_calibration(calibration))


def _gone(folder: OutputFolder) -> OutputError:
    return OutputError(
        f"{folder.work}: the features kept by `map` are gone. Run map again; it keeps your labels."
    )


def _from_format_1(store: ChunkStore, damage_map: DamageMap) -> Measurements:
    """Chunks of format 1 hold each tile's areas, but no cover map. The rest stays as mapped."""
    tables = []
    vectors = []
    for key in damage_map.about.chunks:
        with store.opened(key) as chunk:
            if len(chunk["block_ids"]):
                table = pd.DataFrame(chunk["windows"], columns=WINDOW)
                table.insert(0, "block_id", pd.array(chunk["block_ids"], "str"))
                table[FORMAT_1_AREAS] = chunk["evidence"].astype(float)
                table["geometry"] = shapely.get_parts(shapely.from_wkb(bytes(chunk["tile_bytes"])))
                tables.append(table)
                vectors.append(chunk["vectors"])
    tiles = gpd.GeoDataFrame(pd.concat(tables, ignore_index=True), crs=damage_map.blocks.crs)
    tiles[["earlier_roof_m2", "lost_m2", "rejected_m2"]] = 0.0
    tiles["building_m2"] = tiles.standing_m2 + tiles.rubble_m2
    weighed_m2 = tiles.rubble_m2 * damage_map.about.rubble_scale
    rate = (weighed_m2 / (tiles.standing_m2 + weighed_m2)).fillna(0)
    tiles["damaged_m2"] = tiles.building_m2 * rate
    blocks = damage_map.blocks
    sites = damage_map.collapses
    buildings = damage_map.buildings
    return Measurements(
        blocks=blocks,
        counts=count_on_blocks(blocks, sites, buildings, pd.Series(False, blocks.index)),
        tiles=tiles,
        vectors=np.concatenate(vectors),
        collapses=sites,
        buildings=buildings,
        unseen=damage_map.unseen,
        heaps=damage_map.heaps,
    )
