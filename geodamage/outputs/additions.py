"""What the analyst added to the blocks, and must find again after they are rewritten."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.assess.damage_map import BLOCK_COLUMNS
from geodamage.labels.log import gather, no_labels
from geodamage.layers.vectors import apart_from
from geodamage.outputs.geopackage import layer_names, read_about, read_layer

LEFT_NOTES = "notes_without_block"


@dataclass(frozen=True)
class Additions:
    labels: gpd.GeoDataFrame
    notes: gpd.GeoDataFrame | None  # their own columns of `blocks`, with block_id and outline


def read_additions(paths: Sequence[Path], crs: object) -> Additions:
    """Read a GeoPackage, then the edits in any that stood in for it while it was locked."""
    labels, notes = no_labels(crs), []
    for number, path in enumerate(paths):
        about, blocks, names = read_about(path), read_layer(path, "blocks"), layer_names(path)
        if number == 0 and "labels" in names:
            labels = read_layer(path, "labels")
        labels = gather(labels, blocks, about)
        if LEFT_NOTES in names:
            notes.append(read_layer(path, LEFT_NOTES, exact=True).to_crs(crs))
        if own := blocks.columns.difference(about.block_columns, sort=False).tolist():
            notes.append(
                read_layer(path, "blocks", exact=True)[["block_id", *own, "geometry"]].to_crs(crs)
            )
    return Additions(labels.to_crs(crs), pd.concat(notes, ignore_index=True) if notes else None)


def restore_notes(
    blocks: gpd.GeoDataFrame, notes: gpd.GeoDataFrame | None
) -> tuple[gpd.GeoDataFrame, dict[str, pd.DataFrame]]:
    """Put the analyst's columns back. Notes with no block to go to wait in a layer of their own."""
    if notes is None:
        return blocks, {}
    notes = apart_from(
        notes, [name for name in (*BLOCK_COLUMNS, *blocks.columns) if name != "block_id"]
    )
    values = pd.DataFrame(notes.drop(columns=["block_id", "geometry"]))
    notes = notes[values.notna().any(axis=1)].astype({"block_id": "str"})
    notes = notes[~notes.to_wkb(hex=True).map(repr).duplicated()]
    placed = notes.block_id.isin(blocks.block_id) & ~notes.block_id.duplicated(keep="last")
    own = values.loc[notes.index[placed]].set_axis(notes.block_id[placed])
    return blocks.join(own, on="block_id"), {LEFT_NOTES: notes[~placed]} if not placed.all() else {}
