"""Datasets on disk: a folder a class, perhaps under train, validation and test.

Where an image has an alpha channel, that is its tile's mask.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from geodamage.classes import TILE_CLASSES, WINDOW_CELLS, WINDOW_PX
from geodamage.errors import InputError
from geodamage.training.sample import Sample
from geodamage.training.splitting import SPLITS

FORMAT, DESCRIPTION = 1, "dataset.json"
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
SPLIT_NAMES = {name: name for name in SPLITS} | {
    "val": "validation",
    "valid": "validation",
    "training": "train",
}


def read_datasets(folders: Sequence[str | Path], seed: int = 0) -> tuple[pd.DataFrame, list[str]]:
    """Return each image's `path`, `class` and `split`, and the classes in order."""
    images = pd.concat([_list_images(Path(folder), seed) for folder in folders], ignore_index=True)
    names = set(images["class"])
    if len(names) < 2:
        raise InputError(
            f"{folders[0]}: holds one class, {min(names)}. Training needs at least two."
        )
    for path in images.path:
        _check(path)
    return images, [name for name in TILE_CLASSES if name in names] + sorted(
        names - set(TILE_CLASSES)
    )


def _subfolders(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__"))
    )


def _list_images(folder: Path, seed: int) -> pd.DataFrame:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Check the path.")
    ours = (folder / DESCRIPTION).exists()
    if ours and json.loads((folder / DESCRIPTION).read_bytes())["format"] > FORMAT:
        raise InputError(f"{folder}: made by a later version of geodamage. Upgrade to use it.")
    splits = {
        path: SPLIT_NAMES[path.name.lower()]
        for path in _subfolders(folder)
        if path.name.lower() in SPLIT_NAMES
    }
    rows = [
        (path, group.name, split)
        for parent, split in (splits or {folder: "train"}).items()
        for group in _subfolders(parent)
        for path in sorted(group.rglob("*"))
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    ]
    if not rows:
        raise InputError(
            f"{folder}: holds no class folders with images. Make one with `geodamage dataset`."
        )
    images = pd.DataFrame(rows, columns=["path", "class", "split"])
    if ours:
        return images  # split by ground, which a random draw would spoil
    for split in ("test", "validation"):
        if split not in splits.values():
            rest = images[images.split == "train"].sample(frac=1, random_state=seed)
            by_class = rest.groupby("class")
            size = images.groupby("class").size()[rest["class"]].to_numpy()
            drawn = (by_class.cumcount() < np.maximum(1, size * SPLITS[split] // 1)) & (
                by_class.path.transform("size") > 1
            )
            images.loc[rest.index[drawn], "split"] = split
    return images


def _check(path: Path) -> None:
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise InputError(
                    f"{path}: has more than 8 bits. Convert it, or use `geodamage dataset`."
                )
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable image. Remove or replace it.") from error


def load_image(path: Path) -> tuple[Image.Image, Image.Image]:
    """Return a window and its mask. Resized together, the ground outside the mask is lost."""
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened).convert("RGBA")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable image. Remove or replace it.") from error
    size = (WINDOW_PX, WINDOW_PX)
    return image.convert("RGB").resize(size), image.getchannel("A").resize(size)


def as_sample(window: Image.Image, mask: Image.Image, label: int, classes: int) -> Sample:
    cells = (
        np.asarray(mask.resize((WINDOW_CELLS, WINDOW_CELLS), Image.Resampling.BOX), np.float32)
        / 255
    )
    return Sample(
        np.asarray(window),
        cells[None].astype(np.float32),
        np.eye(classes, dtype=np.float32)[[label]],
    )
