"""One acquisition often comes as several files. From those, choose or make the picture to grade.

Three files of one band each are stacked. A panchromatic file sharpens a coarser one in colour.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from xml.sax.saxutils import escape

import numpy as np
import shapely
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.enums import MaskFlags

from geodamage.errors import InputError
from geodamage.geometry import connected
from geodamage.imagery.bands import COLOURS, FALSE_COLOURS, picture_bands
from geodamage.imagery.dates import moment_of
from geodamage.imagery.headers import FALSE_COLOUR_WORDS, NAMED_KINDS, Header, Kind, name_words
from geodamage.imagery.read_errors import explained, with_retries
from geodamage.imagery.sources import Source, as_stored
from geodamage.notes import note, short_list

IN_COLOUR = ("colour", "multispectral")
PICTURES = (*IN_COLOUR, "grey")
NO_PICTURES: dict[Kind, str] = {
    "mask": "is a mask of a few values, not a photograph. Give the image that it came with.",
    "heights": "holds heights, not a photograph. Give the orthophoto.",
    "false colour": f"is named as a picture in false colours. {FALSE_COLOURS}",
}
PRODUCT_WORDS = "|".join(
    [
        "pan|panchromatic|ms|mul|multispectral|visual|rgb|analytic|pansharpened|sr|dn",
        FALSE_COLOUR_WORDS,
        *NAMED_KINDS.values(),
    ]
)
PERIOD_WORDS = "pre|post|before|after"
LEAST_SHARPENING = 1.9  # times finer. Satellites have 2 to 4
SAME_FRAME = 0.9  # the share of two files' ground that both cover

STACK = """<VRTDataset rasterXSize="{width}" rasterYSize="{height}">
  <GeoTransform>{transform}</GeoTransform>{bands}{mask}
</VRTDataset>"""
BAND = """<VRTRasterBand dataType="{type}">{about}<SimpleSource>
  <SourceFilename>{path}</SourceFilename><SourceBand>{band}</SourceBand>
</SimpleSource></VRTRasterBand>"""

SHARPENED = """<VRTDataset subClass="VRTPansharpenedDataset">{bands}<PansharpeningOptions>{nodata}
  <PanchroBand><SourceFilename>{pan}</SourceFilename><SourceBand>1</SourceBand></PanchroBand>
  {spectral}
</PansharpeningOptions></VRTDataset>"""
SHARPENED_BAND = """<VRTRasterBand band="{band}" dataType="{type}"
  subClass="VRTPansharpenedRasterBand">
  <Description>{description}</Description><ColorInterp>{colour}</ColorInterp>
</VRTRasterBand>"""
SPECTRAL_BAND = """<SpectralBand dstBand="{band}">
  <SourceFilename>{path}</SourceFilename><SourceBand>{band}</SourceBand>
</SpectralBand>"""


def pictures_among(found: Sequence[Header], bands: Sequence[int] | None) -> list[Header]:
    """Return the best picture of each acquisition, and say what was left out.

    Args:
        found: Every file of the images that the user named.
        bands: The user's choice of bands, which overrules a refusal of what a file seems to be.
    """
    pictures = [one for one in found if one.kind in PICTURES or (one.band and one.band.sure)]
    if not pictures and not bands and found[0].kind in NO_PICTURES:
        raise InputError(f"{found[0].name}: {NO_PICTURES[found[0].kind]}")
    stacked = with_stacks(pictures or found, as_grey=set(bands or ()) == {1})
    chosen = [one for group in _acquisitions(stacked) for one in _best_of(group)]
    used = {path for one in chosen for path in one.source.files}
    left_out = [f"{one.name} ({one.kind})" for one in found if one.source.path not in used]
    if left_out:
        note(short_list(left_out), "left out, as there is a better picture to grade.")
    return sorted(chosen, key=lambda one: one.position)


def _acquisitions(headers: Sequence[Header]) -> list[list[Header]]:
    """Group the files that are products of one acquisition, and so have one frame."""
    frames = np.array([header.frame for header in headers], object)
    first, second = shapely.STRtree(frames).query(frames)
    shared = shapely.area(shapely.intersection(frames[first], frames[second]))
    larger = np.maximum(shapely.area(frames[first]), shapely.area(frames[second]))
    pairs = np.c_[first, second][(first < second) & (shared > SAME_FRAME * larger)]
    joined = pairs[[_are_products(headers[i], headers[j]) for i, j in pairs]].reshape(-1, 2)
    groups = defaultdict(list)
    for header, number in zip(
        headers, connected(joined[:, 0], joined[:, 1], len(headers)), strict=True
    ):
        groups[number].append(header)
    return list(groups.values())


def _are_products(a: Header, b: Header) -> bool:
    first, second = (moment_of(one.taken) for one in (a, b))
    if a.crs != b.crs or (first and second and not first.coincides(second)):
        return False
    if _period_words(a) - _period_words(b) and _period_words(b) - _period_words(a):
        return False
    # Folders of two flights often hold files of much the same name.
    may_be_two = a.kind == b.kind and _folder(a) != _folder(b) and not (first and second)
    if a.name != b.name and _acquisition_name(a) == _acquisition_name(b) != []:
        return not may_be_two
    # Two pictures in colour, or two in grey, can be from before and after.
    grey, other = sorted([a, b], key=lambda one: one.kind != "grey")
    is_pair = grey.kind == "grey" and other.kind in IN_COLOUR
    return is_pair and (a.position == b.position or _sharpens(grey, other))


def _folder(header: Header) -> PurePath:
    return PurePath(header.source.path).parent


def _period_words(header: Header) -> set[str]:
    """Return the words by which a file or its folder says on which side of the earthquake it is."""
    names = f"{_folder(header).name} {header.name}".lower()
    return set(re.findall(rf"(?<![a-z])({PERIOD_WORDS})(?:event|quake)?(?![a-z])", names))


def _acquisition_name(header: Header) -> list[str]:
    words = name_words(header.source.path)
    return [word for word in words if not re.fullmatch(PRODUCT_WORDS, word)]


def _sharpens(grey: Header, coloured: Header) -> bool:
    return coloured.pixel >= LEAST_SHARPENING * grey.pixel


def _best_of(products: Sequence[Header]) -> list[Header]:
    """Prefer colour to grey, then fine pixels, then the 8 bits of a visual product.

    Equals are all returned, as one undated grey file can join two views.
    """

    def rank(one: Header) -> tuple[bool, float, bool, bool]:
        return (
            one.kind == "grey",
            float(f"{one.pixel:.2g}"),
            one.kind != "colour",
            one.dtype != "uint8",
        )

    best, *others = sorted(products, key=rank)
    views = [
        best,
        *(one for one in others if one.kind == best.kind and not _are_products(best, one)),
    ]
    greys = [one for one in others if one.kind == "grey" and _sharpens(one, best)]
    if len(views) == 1 and len(greys) == 1 and best.kind in IN_COLOUR:
        return [_pansharpened(greys[0], best)]
    return views


def _pansharpened(pan: Header, coloured: Header) -> Header:
    """Describe a pair to GDAL. The bands keep their numbers, so that `--bands` still fits."""
    with explained(pan.source.path), as_stored(pan.source) as dataset:
        pan_path = escape(dataset.files[0])
        nodata = "" if dataset.nodata is None else f"<NoData>{dataset.nodata}</NoData>"
    with explained(coloured.source.path), as_stored(coloured.source) as dataset:
        path = escape(
            dataset.files[0] if len(coloured.source.files) == 1 else coloured.source.address
        )
        numbers = picture_bands(dataset)
        bands = [
            SHARPENED_BAND.format(
                band=band,
                type=typename_fwd[dtype_rev[pan.dtype]],
                description=escape(dataset.descriptions[band - 1] or ""),
                colour=dataset.colorinterp[band - 1].name,
            )
            for band in numbers
        ]
    spectral = "".join(SPECTRAL_BAND.format(band=band, path=path) for band in numbers)
    address = SHARPENED.format(bands="".join(bands), nodata=nodata, pan=pan_path, spectral=spectral)
    note(coloured.name, f"sharpened with {pan.name}.")
    return replace(
        coloured,
        source=Source((*coloured.source.files, *pan.source.files), address),
        position=min(pan.position, coloured.position),
        taken=coloured.taken or pan.taken,
    )


def with_stacks(found: Sequence[Header], as_grey: bool) -> list[Header]:
    """Put a stack in the place of each three files that are red, green and blue on one grid.

    Any other lone band must be a grey picture, unless `as_grey` says that it is to pass for one.
    """
    groups: dict[object, list[Header]] = defaultdict(list)
    for number, header in enumerate(found):
        groups[(header.band.grid, header.taken) if header.band else number].append(header)
    sources = [header for group in groups.values() for header in _stacked(group, as_grey)]
    return sorted(sources, key=lambda header: header.position)


def _stacked(group: list[Header], as_grey: bool) -> list[Header]:
    by_colour = [[one for one in group if one.band and one.band.colour == c] for c in COLOURS]
    if len(set(map(len, by_colour))) == 1 and by_colour[0]:  # infrared and the like are left out
        stacks = []
        for files in zip(*by_colour, strict=True):
            paths = tuple(header.source.path for header in files)
            with explained(paths[0]):
                source = Source(paths, with_retries(paths[0], _description, paths))
            first = min(files, key=lambda header: header.position)
            stacks.append(replace(first, source=source, kind="colour", band=None))
        return stacks
    names = short_list([header.name for header in group])
    if not as_grey and any(header.band and header.band.sure for header in group):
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
    bands = []
    mask = ""
    for path, colour in zip(paths, COLOURS, strict=True):
        with as_stored(Source.of(path)) as dataset:
            about = f"<ColorInterp>{colour}</ColorInterp>"
            if dataset.nodata is not None:
                about += f"<NoDataValue>{dataset.nodata!r}</NoDataValue>"
            kind = typename_fwd[dtype_rev[dataset.dtypes[0]]]
            address = escape(dataset.files[0])
            bands.append(BAND.format(type=kind, about=about, path=address, band=1))
            if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
                own = BAND.format(type="Byte", about="", path=address, band="mask,1")
                mask = f"<MaskBand>{own}</MaskBand>"
            height, width = dataset.shape
            grid = ",".join(map(repr, dataset.transform.to_gdal()))
    return STACK.format(width=width, height=height, transform=grid, bands="".join(bands), mask=mask)
