"""What the analyst added to a GeoPackage, and must find again after it is rewritten."""

from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.inputs.vectors import apart_from
from geodamage.store.damage_map import LAYERS
from geodamage.store.geopackage import ABOUT, layer_names, read_about, read_layer
from geodamage.store.labels import gather, no_labels

LEFT_NOTES = "notes_without_block"


@dataclass(frozen=True)
class Additions:
    labels: gpd.GeoDataFrame
    notes: gpd.GeoDataFrame | None  # their own columns of `blocks`, with block_id
    layers: dict[str, pd.DataFrame]  # their own layers, and all styles


def read_additions(path: Path, crs: object) -> Additions:
    if not path.exists():
        return Additions(no_labels(crs), None, {})
    about, blocks, names = read_about(path), read_layer(path, "blocks"), layer_names(path)
    labels = read_layer(path, "labels") if "labels" in names else no_labels(blocks.crs)
    own = blocks.columns.difference(about.block_columns, sort=False).tolist()
    return Additions(
        gather(labels, blocks, about).to_crs(crs),
        blocks[["block_id", *own, "geometry"]].to_crs(crs) if own else None,
        {name: read_layer(path, name) for name in names if name not in (*LAYERS, ABOUT)},
    )


def restore_notes(
    blocks: gpd.GeoDataFrame, additions: Additions
) -> tuple[gpd.GeoDataFrame, dict[str, pd.DataFrame]]:
    """Put the analyst's columns back. Notes on blocks that are gone get a layer of their own."""
    if additions.notes is None:
        return blocks, additions.layers
    notes = apart_from(additions.notes, blocks.columns.drop("block_id").tolist())
    values = pd.DataFrame(notes.drop(columns="geometry")).set_index("block_id")
    left = notes[~notes.block_id.isin(blocks.block_id) & values.notna().any(axis=1).to_numpy()]
    layers = dict(additions.layers)
    if len(left):
        earlier = [layers[LEFT_NOTES].to_crs(left.crs)] if LEFT_NOTES in layers else []
        layers[LEFT_NOTES] = pd.concat([*earlier, left], ignore_index=True)
    return blocks.join(values, on="block_id"), layers
