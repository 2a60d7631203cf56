"""What a file says of itself: what it shows, where and when, and whether it can be used."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj import CRS
from pyproj.exceptions import CRSError
from rasterio import DatasetReader
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from geodamage.errors import InputError
from geodamage.imagery.bands import COLOURS, LETTERS, band_colours, colour_in, picture_bands
from geodamage.imagery.dates import in_iso
from geodamage.imagery.nodata import LEAST_VALUE
from geodamage.imagery.read_errors import skipping_damaged_parts
from geodamage.imagery.sources import Source
from geodamage.urls import file_name, is_remote

Kind = Literal["colour", "multispectral", "grey", "false colour", "other bands", "mask", "heights"]
NAMED_KINDS: dict[Kind, str] = {
    "mask": "masks?|clouds?|udm2?|qa|quality",
    "heights": "dsm|dtm|dem|ndsm|chm|heights?|elevation",
}
FALSE_COLOUR_WORDS = "cir|irg|nrg|nirrg|falsecolou?r|false_colou?r"
MOST_MASK_VALUES = 12
# The median step between neighbours, as a share of a patch's range. Photographs have 0.015 or more.
ROUGHEST_HEIGHTS = 0.005
MOST_REFLECTANCE = 2
PATCH_PX = 128
FRAME_POINTS = 5  # a scene's corners and centre, which only say roughly where it is


@dataclass(frozen=True)
class Band:
    """What a file of one band says of itself."""

    grid: tuple[object, ...]
    colour: str | None
    sure: bool  # of that colour, which a word amid its file's name is not


@dataclass(frozen=True)
class Header:
    """A source that the user named, and what is known of it before it is opened as a scene."""

    source: Source
    position: int  # its image's place among those that were named
    crs: object
    taken: str = ""  # in ISO 8601, or in the user's words
    dated_by_user: bool = False
    kind: Kind = "colour"
    frame: shapely.Geometry | None = None  # in its own CRS
    pixel: float = 0  # in the units of that
    dtype: str = "uint8"
    band: Band | None = None
    bands: tuple[int, ...] | None = None  # red, green and blue, if a STAC item names them

    @property
    def name(self) -> str:
        """Its file's."""
        return file_name(self.source.path)


class StacAsset(NamedTuple):
    """What a STAC item says of one of its files."""

    taken: str = ""
    bands: tuple[int, ...] | None = None


def stac_assets(folder: Path) -> dict[str, StacAsset]:
    """Return what the STAC items in a folder say, by the names of their assets."""
    assets = {}
    for path in sorted(folder.glob("*.[jJ][sS][oO][nN]")):
        # Any other JSON file fails somewhere in here, and says nothing.
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            item = json.loads(path.read_bytes())
            taken = in_iso(item["properties"]["datetime"] or item["properties"]["start_datetime"])
            for asset in item["assets"].values():
                listed = asset.get("eo:bands") or asset.get("bands") or []
                names = [band.get("common_name") or band.get("eo:common_name") for band in listed]
                bands = tuple(names.index(colour) + 1 for colour in COLOURS if colour in names)
                assets[file_name(asset["href"])] = StacAsset(taken, bands if bands[2:] else None)
    return assets


def name_words(path: str) -> list[str]:
    """Return the words of a file's name, in any script."""
    return re.findall(r"[a-z]+\d*|\d+|[^\W\da-z_]+", PurePath(file_name(path)).stem.lower())


def kind_of(path: str, dataset: DatasetReader) -> Kind:
    """Tell a picture from the other products that come with one."""
    colours = band_colours(dataset)
    count = len(picture_bands(dataset))
    name = "_".join(name_words(path))
    if count > 1 and re.search(rf"(^|_)({FALSE_COLOUR_WORDS})$", name):
        return "false colour"
    if set(COLOURS) <= set(colours) or (count == 3 and not any(colours)):
        return "colour"
    patches = _varied_patches(dataset)
    by_values = _kind_by_values(dataset, patches) if patches else None
    is_photograph = count >= len(COLOURS) and patches and not by_values  # as no_clouds.tif is
    for kind, words in NAMED_KINDS.items():
        if re.search(rf"(^|_)({words})$", name) and not is_photograph:
            return kind
    if by_values:
        return by_values
    if count == 1:
        return "colour" if dataset.colorinterp[0] == ColorInterp.palette else "grey"
    return "other bands" if all(colours[:count]) else "multispectral"


def _varied_patches(dataset: DatasetReader) -> list[NDArray[np.float64]]:
    """Sample the first band, and keep the patches that hold more than one value."""
    patches = []
    for row, column in product((0.2, 0.5, 0.8), repeat=2):
        window = Window(int(column * dataset.width), int(row * dataset.height), PATCH_PX, PATCH_PX)
        with skipping_damaged_parts(dataset):
            values = dataset.read(1, window=window, masked=True).astype(float)
            patches.append(np.where(values.filled(LEAST_VALUE) > LEAST_VALUE, values, np.nan))
    return [patch for patch in patches if len(np.unique(patch[np.isfinite(patch)])) > 1]


def _kind_by_values(dataset: DatasetReader, varied: list[NDArray[np.float64]]) -> Kind | None:
    """A mask has few values, and a surface of heights is far smoother than any photograph."""
    values = np.concatenate([patch[np.isfinite(patch)] for patch in varied])
    signed = np.dtype(dataset.dtypes[0]).kind != "u"
    if signed and dataset.count == 1 and np.abs(values).max() > MOST_REFLECTANCE:
        steps = [
            np.nanmedian(abs(np.diff(one))) / (np.nanmax(one) - np.nanmin(one)) for one in varied
        ]
        if np.median(steps) < ROUGHEST_HEIGHTS:
            return "heights"
    return "mask" if len(np.unique(values)) <= MOST_MASK_VALUES else None


def lone_band(path: str, dataset: DatasetReader) -> Band | None:
    """Describe a file if it could be one band of a picture."""
    if picture_bands(dataset) != [1] or dataset.colorinterp[0] == ColorInterp.palette:
        return None
    grid = dataset.shape, tuple(dataset.transform), str(dataset.crs)
    if stated := band_colours(dataset)[0]:
        return Band(grid, stated, sure=True)
    words = [word for word in name_words(path) if not word.isdigit()]
    named = [word for word in words if colour_in(word)]
    if not named:
        return Band(grid, None, sure=False)
    return Band(grid, colour_in(named[-1]), named[-1] == words[-1] and named[-1] not in LETTERS)


def own_crs(path: str, dataset: DatasetReader) -> object:
    """Return a file's CRS, or None. For most formats, GDAL ignores a .prj beside a world file."""
    stated = dataset.crs or dataset.gcps[1]
    if not stated and (prj := prj_beside(path)):
        with suppress(CRSError):
            return CRS(prj.read_text("utf-8-sig", "replace").strip())
    return stated


def prj_beside(path: str) -> Path | None:
    """Return the .prj file that goes with an image, if there is one."""
    endings = [] if is_remote(path) else [".prj", ".PRJ", f"{Path(path).suffix}.prj"]
    return next(filter(Path.is_file, map(Path(path).with_suffix, endings)), None)


def check_placed(path: str, dataset: DatasetReader) -> None:
    """Refuse what is not one optical picture, laid on the ground."""
    name = file_name(path)
    points = len(dataset.gcps[0])
    if not dataset.count:
        raise InputError(
            f"{name}: holds {len(dataset.subdatasets)} rasters. Export the image as a GeoTIFF."
        )
    if "complex" in dataset.dtypes[0] or "sar_" in dataset.colorinterp[0].name:
        raise InputError(f"{name}: is radar. Give an optical image.")
    if not dataset.transform.is_identity or points > FRAME_POINTS:
        return
    if dataset.tags(ns="RPC"):
        raise InputError(
            f"{name}: is a raw scene with only a camera model (RPCs), and needs orthorectifying. "
            "Order the ortho product, or run gdalwarp -rpc -to RPC_DEM=dem.tif."
        )
    if not points:
        lacks = "no place" if own_crs(path, dataset) else "no CRS and no place"
        cure = "Download it with" if is_remote(path) else "Keep beside it"
        raise InputError(
            f"{name}: has {lacks} on the ground. {cure} its world file, or georeference it in QGIS."
        )
