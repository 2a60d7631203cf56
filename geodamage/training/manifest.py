"""A dataset's manifest: where its samples lie, so that a model is never scored on that ground."""

from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from geodamage.classes import WINDOW_M
from geodamage.errors import InputError
from geodamage.models.card import Card
from geodamage.training.class_folders import COVER_FOLDER, is_ours
from geodamage.training.cover_windows import list_windows
from geodamage.validation.learned_ground import with_learned_ground

MANIFEST = "manifest.gpkg"
SAMPLES = "samples"


def write_manifest(dataset: Path, samples: gpd.GeoDataFrame, cover: gpd.GeoDataFrame) -> None:
    """Write the samples' tiles and windows, and the windows that teach the cover map."""
    west = samples.west.to_numpy()
    north = samples.north.to_numpy()
    squares = shapely.box(west, north - WINDOW_M, west + WINDOW_M, north)
    windows = samples.set_geometry(squares, crs=samples.crs)
    for name, layer in {SAMPLES: samples, "windows": windows, COVER_FOLDER: cover}.items():
        layer.to_file(dataset / MANIFEST, layer=name, dataset_options={"VERSION": "1.2"})


def with_taught_ground(card: Card, datasets: Sequence[str], layer: str) -> Card:
    """Add the ground of one layer of the datasets' manifests to what a model has learned from."""
    for dataset in map(Path, datasets):
        has_layer = layer == SAMPLES or list_windows([dataset])
        if is_ours(dataset) and has_layer:
            card = with_learned_ground(card, _taught_by(dataset, layer))
    return card


def _taught_by(dataset: Path, layer: str) -> gpd.GeoDataFrame:
    """Return the ground whose labels shape a model. Validation does too, by choosing its epoch."""
    try:
        samples = gpd.read_file(dataset / MANIFEST, layer=layer)
    except (DataSourceError, DataLayerError) as error:
        raise InputError(
            f"{dataset / MANIFEST}: is missing or damaged, so the ground that the model learns "
            "from cannot be kept out of its accuracy. Copy the dataset again."
        ) from error
    # By where each file is now, as users delete samples and move them to other classes and splits.
    pattern = "{}/*/*" if layer == SAMPLES else f"{COVER_FOLDER}/{{}}/*"
    splits = ("train", "validation")
    used = {path.name for split in splits for path in dataset.glob(pattern.format(split))}
    present = samples.file.map(lambda file: Path(file).name).isin(used)
    return samples[present & (samples.labelled_by == "labels")]
