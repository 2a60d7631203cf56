"""Datasets on disk: a folder a class, perhaps under train, validation and test.

Where a PNG has an alpha channel, that is its tile's mask.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from geodamage.classes import (
    BACKGROUND,
    GRADES,
    NO_BUILDINGS,
    TILE_CLASSES,
    WINDOW_CELLS,
    WINDOW_PX,
)
from geodamage.errors import InputError
from geodamage.training.samples import Sample
from geodamage.training.splitting import SPLITS
from geodamage.vectors.vocabulary import fold, meanings

FORMAT = 2
DESCRIPTION = "dataset.json"
COVER_FOLDER = "cover"  # of our own datasets, from format 2
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp")
SPLIT_NAMES = {"train": "train(ing)?", "validation": "val(id(ation)?)?|dev", "test": "test(ing)?"}
BITS_PER_SAMPLE = 258  # a TIFF tag


def read_datasets(folders: Sequence[str | Path], seed: int = 0) -> tuple[pd.DataFrame, list[str]]:
    """Return each image's `path`, `class` and `split`, and the classes in order."""
    images = list_images(folders, seed)
    names = set(images["class"])
    if not names:
        raise InputError(
            f"{folders[0]}: grades single buildings and no blocks, so it can only teach a cover "
            "map. Give it to `train` with --init cct."
        )
    if len(names) < 2:
        raise InputError(
            f"{folders[0]}: holds one class, {min(names)}. Training needs at least two."
        )
    for path in images.path:
        with _opened(path):
            pass
    return images, [name for name in TILE_CLASSES if name in names] + sorted(
        names - set(TILE_CLASSES)
    )


def list_images(folders: Sequence[str | Path], seed: int = 0) -> pd.DataFrame:
    """Return the images in class folders. A dataset of cover windows may have none."""
    return pd.concat([_list_images(Path(folder), seed) for folder in folders], ignore_index=True)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__"))
    )


def is_ours(folder: Path) -> bool:
    """Say whether `geodamage dataset` wrote it. Other tools write a dataset.json too."""
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        version = description["geodamage"] and description["format"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    if version not in range(1, FORMAT + 1):
        raise InputError(f"{folder}: made by a later version of geodamage. Upgrade to use it.")
    return True


def _split_named(name: str) -> str | None:
    around = r"({})(set|data|images|split)?"
    found = (
        s for s, words in SPLIT_NAMES.items() if re.fullmatch(around.format(words), fold(name))
    )
    return next(found, None)


def _class_named(name: str) -> str:
    """`Severe` and `Slightly damaged` are our classes. Any other name stays as it is."""
    meaning = meanings({}, of_blocks=True).get(fold(name))
    return BACKGROUND if meaning == NO_BUILDINGS else meaning if meaning in GRADES else name


def _pictures(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.rglob("*") if not path.name.startswith("."))
    return [path for path in files if path.suffix.lower() in SUFFIXES]


def _list_images(folder: Path, seed: int) -> pd.DataFrame:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Check the path.")
    ours = is_ours(folder)
    named = {path: _split_named(path.name) for path in _subfolders(folder)}
    has_cover = ours and folder / COVER_FOLDER in named
    if has_cover:
        del named[folder / COVER_FOLDER]
    splits = {path: split for path, split in named.items() if split}
    for path in named.keys() - splits.keys() if splits else []:
        if _pictures(path):
            raise InputError(
                f"{path}: lies beside {min(splits).name}. Is it train, validation or test? Name it "
                "so, or move it into one of them or away."
            )
    groups = {
        group: (_class_named(group.name), split, _pictures(group))
        for parent, split in (splits if splits or has_cover else {folder: "train"}).items()
        for group in _subfolders(parent)
    }
    rows = [(path, name, split) for name, split, paths in groups.values() for path in paths]
    if not rows and not has_cover:
        raise InputError(
            f"{folder}: holds no class folders with images. Make one with `geodamage dataset`."
        )
    pictures = Image.registered_extensions().keys()
    for group, (*_, paths) in groups.items():
        if not paths and {file.suffix.lower() for file in group.iterdir()} & pictures:
            raise InputError(f"{group}: holds no PNG, JPEG or TIFF. Convert it, or move it away.")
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


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            # Pillow opens 16-bit colour as 8-bit, by dropping the byte that holds the picture.
            bits = np.max(getattr(image, "tag_v2", {}).get(BITS_PER_SAMPLE, 8))
            if image.mode.startswith(("I", "F")) or ";16" in str(image.tile) or bits > 8:
                raise InputError(
                    f"{path}: has more than 8 bits. Convert it, or use `geodamage dataset`."
                )
            yield image
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: not a readable image. Use a PNG, JPEG or TIFF.") from error


def load_image(path: Path) -> tuple[Image.Image, Image.Image]:
    """Return a window and its mask. Resized together, the ground outside the mask is lost."""
    with _opened(path) as opened:
        image = ImageOps.exif_transpose(opened).convert("RGBA")
        if opened.format != "PNG":  # in a TIFF, the fourth band is as likely to be infrared
            image.putalpha(255)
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
