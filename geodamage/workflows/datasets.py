"""`dataset`: training samples from imagery and labelled blocks or buildings."""

import json
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import geopandas as gpd
import pandas as pd

from geodamage import __version__
from geodamage.classes import GRADES, TILE_CLASSES
from geodamage.damage.assessment import grade, join_findings
from geodamage.errors import InputError, OutputError
from geodamage.files import rename, scratch_folder, writing
from geodamage.imagery.reader import Imagery
from geodamage.inference.store import CoverStore
from geodamage.models.folder import load_model
from geodamage.notes import Progress, silent
from geodamage.options import DATASET_STRIDE
from geodamage.outputs.charts import contact_sheet
from geodamage.training.class_folders import COVER_FOLDER, DESCRIPTION, FORMAT
from geodamage.training.cover_windows import FALLEN, choose_windows, write_windows
from geodamage.training.dataset_labels import read_dataset_labels
from geodamage.training.manifest import MANIFEST, write_manifest
from geodamage.training.splitting import SPLITS, split_together
from geodamage.training.tile_samples import choose_samples, filed, no_samples, write_samples
from geodamage.vectors.blocks import named_blocks
from geodamage.vectors.formats import check_path
from geodamage.vectors.reading import Source, source_name
from geodamage.vectors.vocabulary import Vocabulary
from geodamage.workflows.network_pass import cluster_for, find_damage, place_footprints, run_network
from geodamage.workflows.request import Request
from geodamage.workflows.study_area import StudyArea, read_study_area

BACKGROUND_REACH_M = 500  # empty ground is sought this near the labels


def build_dataset(
    request: Request,
    labels: Source,
    balance: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> gpd.GeoDataFrame:
    """Write class folders, cover windows, a contact sheet and a manifest. Return the samples.

    Args:
        request: The images and any roads, districts or footprints. Its `output` must be a new or
            empty folder, and its `stride` defaults to 112.
        labels: A file or GeoDataFrame of graded blocks or buildings, or a labelled `damage.gpkg`.
        balance: Keep equally many training samples of each class.
        seed: Deals the ground out to the splits.
        progress: Called with the steps done and the steps in all.

    Example::

        samples = build_dataset(Request(["ortho.tif"], output="my_set"), "town/damage.gpkg")
        print(samples.value_counts(["split", "class"]))
    """
    if request.stride is None:
        request = replace(request, stride=DATASET_STRIDE)
    folder = request.folder
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OutputError(
            f"{folder}: is not empty, and a dataset is never written over. Choose another -o."
        )
    check_path(folder.resolve() / MANIFEST)
    town = read_study_area(request)
    vocabulary = Vocabulary(request.label_column, request.words)
    given, buildings = read_dataset_labels(labels, town.region, town.layout.blocks, vocabulary)
    windows = choose_windows(buildings, request.settings.stride)

    beside = folder.resolve().with_name(f".partial-{uuid4().hex[:8]}")
    with writing(folder), scratch_folder(beside) as scratch:
        store = CoverStore(Path(scratch, "chunks"))
        new = Path(scratch, "dataset")
        samples = no_samples(town.region.crs)
        imagery = town.imagery
        if given is not None:
            samples, imagery = _block_samples(given, town, store, seed, progress)
        samples, windows = split_together(samples, windows, seed)
        samples = write_samples(filed(samples, balance), imagery, new, progress)
        windows = write_windows(windows, buildings, imagery, new, progress)
        _check_enough(samples, windows, source_name(labels))
        _describe(samples, windows, new, request.names | {"labels": source_name(labels)})
        if folder.exists():
            folder.rmdir()
        rename(new, folder)
    return samples


def _block_samples(
    given: gpd.GeoDataFrame,
    town: StudyArea,
    store: CoverStore,
    seed: int,
    progress: Progress,
) -> tuple[gpd.GeoDataFrame, Imagery]:
    """Return the tiles that stand for the given blocks or for empty ground, and their view."""
    blocks = _with_empty_ground(given, town.layout.blocks)
    model = load_model()
    town = replace(town, layout=replace(town.layout, blocks=blocks, area=blocks.union_all()))
    # The default model's cover map says where the building area is.
    with cluster_for(town.layout.looked_at, town.request) as cluster:
        seen = run_network(town, model, cluster, store, progress)
        layout = place_footprints(town, seen, model)
        findings = find_damage(seen, layout, model, cluster)
    measured = join_findings(findings, layout)
    tiles = grade(measured, model, town.request.settings).tiles
    return choose_samples(tiles, blocks, seed), seen.imagery


def _check_enough(samples: gpd.GeoDataFrame, windows: gpd.GeoDataFrame, name: str) -> None:
    teaches_classes = set(samples.split) == set(SPLITS) and samples["class"].isin(GRADES).any()
    teaches_cover = set(windows.split[windows["class"] == FALLEN]) == set(SPLITS)
    if not (teaches_classes or teaches_cover):
        raise InputError(
            f"{name}: its labels give too little ground to split in three. Label 20 or more "
            "built-up blocks or collapsed buildings, spread over the image."
        )


def _with_empty_ground(given: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the labelled polygons as blocks, and the unlabelled blocks near them."""
    _, within_reach = blocks.sindex.query(given.geometry, "dwithin", distance=BACKGROUND_REACH_M)
    near = blocks.geometry.iloc[sorted(set(within_reach))]
    unlabelled = gpd.GeoDataFrame(geometry=near[~near.intersects(given.buffer(-1).union_all())])
    return named_blocks(
        pd.concat([given[["reference", "geometry"]], unlabelled], ignore_index=True)
    )


def _describe(
    samples: gpd.GeoDataFrame, cover: gpd.GeoDataFrame, folder: Path, inputs: dict[str, str]
) -> None:
    write_manifest(folder, samples, cover)
    by_class = {
        name: [folder / file for file in samples.file[samples["class"] == name]]
        for name in TILE_CLASSES
    }
    if len(cover):
        by_class[COVER_FOLDER] = [folder / file for file in cover.file]
    contact_sheet(by_class).save(folder / "contact_sheet.jpg", quality=88)
    description = {"format": FORMAT, "geodamage": __version__, "inputs": inputs}
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2))
