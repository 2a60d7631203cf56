"""`dataset`: training samples from imagery and labelled blocks."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import pandas as pd
import shapely

from geodamage import __version__
from geodamage.assess.assessment import assess
from geodamage.assess.blocks import named_blocks
from geodamage.classes import GRADES, TILE_CLASSES, WINDOW_M
from geodamage.cover.store import ChunkStore
from geodamage.errors import InputError, OutputError
from geodamage.layers.references import Wording
from geodamage.layers.vector_files import check_path
from geodamage.layers.vectors import Source, source_name
from geodamage.models.folder import load_model
from geodamage.options import DATASET_STRIDE
from geodamage.outputs.contact_sheet import contact_sheet
from geodamage.outputs.folder import writing
from geodamage.training.data.class_folders import DESCRIPTION, FORMAT
from geodamage.training.data.splitting import SPLITS
from geodamage.training.data.tile_samples import choose_samples, write_samples
from geodamage.workflows.labelled import read_class_labels
from geodamage.workflows.mapping import Progress, encode_survey, silent
from geodamage.workflows.request import Request
from geodamage.workflows.survey import survey

MANIFEST = "manifest.gpkg"
BACKGROUND_REACH_M = 500  # empty ground is sought this near the labels


def build_dataset(
    request: Request,
    labels: Source,
    balance: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> gpd.GeoDataFrame:
    """Write class folders, a contact sheet and a manifest, which is also returned."""
    if request.stride is None:
        request = replace(request, stride=DATASET_STRIDE)
    folder, model = request.folder, load_model()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OutputError(
            f"{folder}: is not empty, and a dataset is never written over. Choose another -o."
        )
    check_path(folder.resolve())
    town = survey(request)
    wording = Wording(request.label_column, request.words)
    given = read_class_labels(labels, town.site, town.layout.blocks, wording)
    blocks = _with_empty_ground(given, town.layout.blocks)
    town = replace(town, layout=replace(town.layout, blocks=blocks, area=blocks.union_all()))

    with writing(folder):
        folder.resolve().parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.resolve().parent, prefix=".partial-") as scratch:
            store, new = ChunkStore(Path(scratch, "chunks")), Path(scratch, "dataset")
            # The default model's cover map says where the building area is.
            keys = encode_survey(town, model, request, store, progress).keys
            tiles = assess(map(store.load, keys), town.layout, model, request.settings).tiles
            chosen = choose_samples(tiles, blocks, balance, seed)
            samples = write_samples(chosen, town.imagery, new, progress)
            if set(samples.split) != set(SPLITS) or not samples["class"].isin(GRADES).any():
                raise InputError(
                    f"{source_name(labels)}: its {len(given)} labelled blocks give too little "
                    "ground to split in three. Label 20 or more built-up blocks, spread over the "
                    "image."
                )
            _describe(samples, new, request.names | {"labels": source_name(labels)})
            if folder.exists():
                folder.rmdir()
            new.rename(folder)
    return samples


def _with_empty_ground(given: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the labelled polygons as blocks, and the unlabelled blocks near them."""
    _, within_reach = blocks.sindex.query(given.geometry, "dwithin", distance=BACKGROUND_REACH_M)
    near = blocks.geometry.iloc[sorted(set(within_reach))]
    unlabelled = gpd.GeoDataFrame(geometry=near[~near.intersects(given.buffer(-1).union_all())])
    return named_blocks(
        pd.concat([given[["reference", "geometry"]], unlabelled], ignore_index=True)
    )


def _describe(samples: gpd.GeoDataFrame, folder: Path, inputs: dict[str, str]) -> None:
    west, north = samples.west.to_numpy(), samples.north.to_numpy()
    windows = samples.set_geometry(
        shapely.box(west, north - WINDOW_M, west + WINDOW_M, north), crs=samples.crs
    )
    for name, layer in {"samples": samples, "windows": windows}.items():
        layer.to_file(folder / MANIFEST, layer=name, dataset_options={"VERSION": "1.2"})
    by_class = {
        name: [folder / file for file in samples.file[samples["class"] == name]]
        for name in TILE_CLASSES
    }
    contact_sheet(by_class).save(folder / "contact_sheet.jpg", quality=88)
    (folder / DESCRIPTION).write_text(
        json.dumps({"format": FORMAT, "geodamage": __version__, "inputs": inputs}, indent=2)
    )
