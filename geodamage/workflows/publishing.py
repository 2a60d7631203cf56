"""Writing a damage map's outputs, around whatever the analyst has added to the last ones."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd

from geodamage.assess.damage_map import BLOCK_COLUMNS, About, DamageMap
from geodamage.assess.review import review
from geodamage.assess.totals import unit_totals
from geodamage.classes import PIXEL_M
from geodamage.errors import InputError
from geodamage.files import replacing
from geodamage.imagery.pictures import Picture, load_pictures, save_pictures
from geodamage.imagery.reader import Imagery
from geodamage.imagery.scenes import open_imagery
from geodamage.labels.log import add_labels, fill
from geodamage.models.folder import Model, save_model
from geodamage.outputs.additions import Additions, read_additions, restore_notes
from geodamage.outputs.briefing import WORST, briefing
from geodamage.outputs.close_ups import close_ups
from geodamage.outputs.exports import field_files, summary_csv
from geodamage.outputs.folder import OutputFolder
from geodamage.outputs.geopackage import (
    STYLES,
    LockedError,
    layer_names,
    read_layer,
    write_geopackage,
)
from geodamage.outputs.overview import overview
from geodamage.outputs.qgis_styles import layer_styles
from geodamage.outputs.watched import Watched
from geodamage.outputs.web_map import LISTED, web_map
from geodamage.workflows.request import Request

MODEL, PICTURES, IMAGES = "model", "pictures.zip", "images.json"
ACCURACY = "accuracy.json"
EXPORTS = ("geojson", "kml")


def keep_run(
    folder: OutputFolder, about: About, model: Model, pictures: Sequence[Picture], request: Request
) -> None:
    """Keep what `report` and `refit` need. Paths stay here, out of the files that get passed on."""
    save_model(model, folder.run_file(about, MODEL))
    save_pictures(pictures, folder.run_file(about, PICTURES))
    paths = [str(Path(path).resolve() if Path(path).exists() else path) for path in request.images]
    opening = {"paths": paths, "bands": request.bands, "assume_crs": request.assume_crs}
    folder.run_file(about, IMAGES).write_text(json.dumps(opening))


def run_imagery(folder: OutputFolder, about: About) -> Imagery | None:
    """Open the run's image again, if it is still there and still the same."""
    try:
        imagery = open_imagery(**json.loads(folder.run_file(about, IMAGES).read_text()))
    except (InputError, FileNotFoundError):
        return None
    return imagery if imagery.fingerprint == about.image_id else None


def publish(
    folder: OutputFolder,
    damage_map: DamageMap,
    exports: Sequence[str],
    imagery: Imagery | None,
    given_labels: gpd.GeoDataFrame | None = None,
) -> DamageMap:
    """Write every output beside its place, and move them in only when all are whole."""
    path, crs = folder.geopackage, damage_map.blocks.crs
    # Exports left from before would show yesterday's classes, so they are written again too.
    kinds = [
        kind for kind in EXPORTS if kind in exports or (folder.path / f"blocks.{kind}").exists()
    ]
    with ExitStack() as stack:
        staged = Path(stack.enter_context(TemporaryDirectory(dir=folder.work, prefix="run-")))
        new = staged / path.name
        try:
            while True:  # again, if the analyst saves an edit meanwhile
                new.unlink(missing_ok=True)
                old = stack.enter_context(closing(Watched(path))) if path.exists() else None
                if old:
                    old.copy_to(new)
                # Only the copy is read: GDAL has its own SQLite, which would drop our locks.
                additions = read_additions([new] * bool(old) + folder.stand_ins, crs)
                finished = _write(new, damage_map, additions, given_labels)
                documents = _documents(folder, finished, kinds, imagery)
                for name, content in documents.items():
                    with replacing(staged / name) as partial:
                        partial.write_bytes(content)
                if old.overwrite(new) if old else new.replace(path):
                    break
        except LockedError as error:
            if not (staged / "map.html").exists() or not new.exists():
                new.unlink(missing_ok=True)
                _write(new, damage_map, read_additions([], crs), given_labels)
            kept = new.replace(folder.path / f"damage.new{len(folder.stand_ins) or ''}.gpkg")
            raise LockedError(
                f"{path}: locked by another program, so the result is in {kept.name} for now. "
                "Close that program and run the same command, which will be quick."
            ) from error
        with ExitStack() as moves:  # each is tried, even if Excel holds one of them open
            for name in documents:
                moves.callback((staged / name).replace, folder.path / name)
            for stale in folder.stand_ins + [folder.path / ACCURACY] * (ACCURACY not in documents):
                moves.callback(stale.unlink, missing_ok=True)
    folder.tidy(finished.about)
    return finished


def _write(
    path: Path, damage_map: DamageMap, additions: Additions, given: gpd.GeoDataFrame | None
) -> DamageMap:
    about = damage_map.about
    labels = additions.labels if given is None else add_labels(additions.labels, given, about)
    blocks = damage_map.blocks.filter(about.block_columns or damage_map.blocks.columns)
    blocks = review(*fill(blocks, labels, about.image_id))
    first = [column for column in BLOCK_COLUMNS if column in blocks]
    blocks = blocks[first + blocks.columns.difference(first, sort=False).tolist()]
    about = replace(about, block_columns=blocks.columns.tolist())
    admin = unit_totals(damage_map.admin, blocks)
    blocks, left_notes = restore_notes(blocks, additions.notes)
    finished = replace(damage_map, about=about, blocks=blocks, admin=admin, labels=labels)
    styles = read_layer(path, STYLES) if path.exists() and STYLES in layer_names(path) else None
    write_geopackage(path, finished, left_notes | {STYLES: layer_styles(finished, styles)})
    return finished


def _documents(
    folder: OutputFolder, damage_map: DamageMap, exports: Sequence[str], imagery: Imagery | None
) -> dict[str, bytes]:
    summary = overview(damage_map)
    pictures = load_pictures(folder.run_file(damage_map.about, PICTURES))
    sharp = all(item.pixel_m <= PIXEL_M for item in pictures)
    wanted = WORST if sharp else LISTED
    close = close_ups(summary, imagery, wanted, review_too=not sharp) if imagery else {}
    documents = {
        "map.html": web_map(
            damage_map, summary, pictures, [] if sharp else list(close.values())
        ).encode(),
        "report.html": briefing(damage_map, summary, pictures, close).encode(),
        "summary.csv": summary_csv(damage_map),
    }
    if summary.accuracy:
        stamped = summary.accuracy | {"image": damage_map.about.provenance}
        documents[ACCURACY] = json.dumps(stamped, indent=2).encode()
    for kind in exports:
        documents |= field_files(damage_map, summary, kind)
    return documents
