"""What a run keeps in the work folder for later commands. None of it can hold a password."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from geodamage.damage.damage_map import About
from geodamage.errors import InputError
from geodamage.files import atomic_write
from geodamage.imagery.opening import open_imagery
from geodamage.imagery.pictures import Picture, save_pictures
from geodamage.imagery.reader import Imagery
from geodamage.models.folder import Model, save_model
from geodamage.project import format_1
from geodamage.project.folder import OutputFolder
from geodamage.urls import is_remote
from geodamage.workflows.request import Request

MODEL = "model"
IMAGES = "images.json"
EARLIER = "earlier.json"
PICTURES = "pictures.zip"
CLOSE_UPS = "close_ups.zip"


def keep_run(
    folder: OutputFolder,
    about: About,
    model: Model,
    pictures: Sequence[Picture],
    request: Request,
    imagery: Imagery,
) -> None:
    """Keep the model, the pictures, and where the image is."""
    save_model(model, folder.run_file(about, MODEL))
    save_pictures(pictures, folder.run_file(about, PICTURES))
    scenes = sorted(imagery.scenes, key=lambda scene: scene.given)
    files = {path: scene.given for scene in scenes for path in scene.source.files}
    dates = about.dates if len(about.dates) == about.images else []
    opening = {
        "paths": list(files),
        "dates": [dates[given] for given in files.values() if dates],
        "bands": request.bands,
        "assume_crs": request.assume_crs,
        "crs": imagery.crs,
    }
    _save_opening(folder, about, opening)


def keep_earlier(folder: OutputFolder, about: About, request: Request, before: Imagery) -> None:
    """Keep where the earlier image is, for sharp close-ups."""
    opening = {
        "paths": [path for scene in before.scenes for path in scene.source.files],
        "bands": request.before_bands if request.before else request.bands,
        "assume_crs": request.assume_crs,
        "crs": before.crs,
        "id": before.fingerprint,
    }
    _save_opening(folder, about, opening, EARLIER)


def earlier_imagery(folder: OutputFolder, about: About) -> Imagery | None:
    """Open the run's earlier image again, if it had one and that is still the same."""
    if not (opening := _load_opening(folder, about, EARLIER)):
        return None
    try:
        found = open_imagery(*(opening[name] for name in ("paths", "bands", "assume_crs", "crs")))
    except InputError:
        return None
    return found if found.fingerprint == opening["id"] else None


def forget_urls(folder: OutputFolder, about: About) -> None:
    """Take out of a run of format 1 the URLs and whole paths that it kept."""
    if about.format == 1 and (opening := _load_opening(folder, about)):
        _save_opening(folder, about, opening)


def run_imagery(folder: OutputFolder, about: About, paths: Sequence[str] = ()) -> Imagery | None:
    """Open the run's image again, from where it was or from paths, if it is still the same."""
    opening = _load_opening(folder, about) or {"paths": []}
    files = [Path(path) for path in opening["paths"] if not is_remote(path)]
    try:
        imagery = open_imagery(
            paths or files,
            opening.get("bands"),
            opening.get("assume_crs"),
            opening.get("crs"),
            dates=opening.get("dates", ()),
        )
    except InputError:
        if paths:
            raise
        return None
    if imagery.fingerprint == about.image_id:
        return imagery
    # Neither id outlives a change of decoder, but a file that nobody has touched is still the same.
    created = datetime.fromisoformat(about.created).timestamp()
    if not paths and all(max(f.stat().st_mtime, f.stat().st_ctime) < created for f in files):
        return imagery if len(files) == len(opening["paths"]) else None
    named = format_1.scenes_named(about.image_id, about.inputs["image"], imagery.scenes)
    return imagery if named else None


def _save_opening(
    folder: OutputFolder, about: About, opening: dict[str, Any], name: str = IMAGES
) -> None:
    """Keep paths as seen from the folder, and no URL: any part of one can be a token."""
    paths = list(map(str, opening["paths"]))
    if any(map(is_remote, paths)):
        paths = []
    with suppress(ValueError):  # Windows has no path from one drive to another
        paths = [os.path.relpath(path, folder.path.resolve()) for path in paths]
    with atomic_write(folder.run_file(about, name)) as partial:
        partial.write_text(json.dumps(opening | {"paths": paths}))


def _load_opening(folder: OutputFolder, about: About, name: str = IMAGES) -> dict[str, Any] | None:
    if not folder.run_file(about, name).exists():
        return None
    opening: dict[str, Any] = json.loads(folder.run_file(about, name).read_text())
    paths = [path if is_remote(path) else str(folder.path / path) for path in opening["paths"]]
    return opening | {"paths": paths}
