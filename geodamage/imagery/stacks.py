"""One file a band: finding such files by their names, and stacking them into one picture."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from xml.sax.saxutils import escape

from rasterio import DatasetReader
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.enums import ColorInterp, MaskFlags

from geodamage.errors import InputError
from geodamage.imagery.bands import COLOURS, LETTERS, band_colours, colour_in, picture_bands
from geodamage.imagery.failures import explained, patiently
from geodamage.imagery.folders import in_short
from geodamage.imagery.source import Source, as_stored
from geodamage.urls import file_name

STACK = """<VRTDataset rasterXSize="{width}" rasterYSize="{height}">
  <GeoTransform>{transform}</GeoTransform>{bands}{mask}
</VRTDataset>"""
BAND = """<VRTRasterBand dataType="{type}">{about}<SimpleSource>
  <SourceFilename>{path}</SourceFilename><SourceBand>{band}</SourceBand>
</SimpleSource></VRTRasterBand>"""


@dataclass(frozen=True)
class Band:
    """What a file of one band says of itself."""

    grid: tuple[object, ...]
    colour: str | None
    sure: bool  # of that colour, which a word amid its file's name is not


@dataclass(frozen=True)
class Named:
    """A source that the user named, and what its header says."""

    source: Source
    given: int  # its image's place among those that were named
    crs: object
    acquired: str  # the day that the file states, or ""
    day: str  # that, or the user's
    band: Band | None = None


def lone_band(path: str, dataset: DatasetReader) -> Band | None:
    """Describe a file if it could be one band of a picture."""
    if picture_bands(dataset) != [1] or dataset.colorinterp[0] == ColorInterp.palette:
        return None
    grid = dataset.shape, tuple(dataset.transform), str(dataset.crs)
    if stated := band_colours(dataset)[0]:
        return Band(grid, stated, sure=True)
    words = re.findall(r"[a-z]+\d*", PurePath(file_name(path)).stem.lower())
    named = [word for word in words if colour_in(word)]
    if not named:
        return Band(grid, None, sure=False)
    return Band(grid, colour_in(named[-1]), named[-1] == words[-1] and named[-1] not in LETTERS)


def with_stacks(found: Sequence[Named], as_grey: bool) -> list[Named]:
    """Put a stack in the place of each three files that are red, green and blue on one grid.

    Any other lone band must be a grey picture, unless `as_grey` says that it is to pass for one.
    """
    groups: dict[object, list[Named]] = defaultdict(list)
    for number, named in enumerate(found):
        groups[(named.band.grid, named.day) if named.band else number].append(named)
    sources = [named for group in groups.values() for named in _stacked(group, as_grey)]
    return sorted(sources, key=lambda named: named.given)


def _stacked(group: list[Named], as_grey: bool) -> list[Named]:
    by_colour = [[one for one in group if one.band and one.band.colour == c] for c in COLOURS]
    if len(set(map(len, by_colour))) == 1 and by_colour[0]:  # infrared and the like are left out
        stacks = []
        for files in zip(*by_colour, strict=True):
            paths = tuple(named.source.path for named in files)
            with explained(paths[0]):
                source = Source(paths, patiently(paths[0], _description, paths))
            stacks.append(replace(min(files, key=lambda named: named.given), source=source))
        return stacks
    names = in_short([file_name(named.source.path) for named in group])
    if not as_grey and any(named.band and named.band.sure for named in group):
        raise InputError(
            f"{names}: one band a file, and not one each of red, green and blue on one grid. Give "
            "those three together."
        )
    if not as_grey and len(group) >= len(COLOURS):
        raise InputError(
            f"{names}: one band a file, and nothing says which are red, green and blue. End their "
            "names in _red, _green and _blue or, if each is a grey scene, give --bands 1,1,1."
        )
    return group


def _description(paths: Sequence[str]) -> str:
    """Return the VRT of three files. The last one's mask serves for all."""
    bands, mask = [], ""
    for path, colour in zip(paths, COLOURS, strict=True):
        with as_stored(Source.of(path)) as dataset:
            about = f"<ColorInterp>{colour}</ColorInterp>"
            if dataset.nodata is not None:
                about += f"<NoDataValue>{dataset.nodata!r}</NoDataValue>"
            kind, address = typename_fwd[dtype_rev[dataset.dtypes[0]]], escape(dataset.files[0])
            bands.append(BAND.format(type=kind, about=about, path=address, band=1))
            if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
                own = BAND.format(type="Byte", about="", path=address, band="mask,1")
                mask = f"<MaskBand>{own}</MaskBand>"
            (height, width), grid = dataset.shape, ",".join(map(repr, dataset.transform.to_gdal()))
    return STACK.format(width=width, height=height, transform=grid, bands="".join(bands), mask=mask)
