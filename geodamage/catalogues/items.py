"""STAC items, read into one form whoever published them."""

import math
from dataclasses import dataclass
from datetime import UTC, time
from typing import Any, NamedTuple

import shapely
from pystac.utils import str_to_datetime

from geodamage.catalogues.links import Document, resolve
from geodamage.errors import InputError

NO_LICENCE = (None, "", "proprietary", "other", "various")  # STAC's words for "see elsewhere"
LONGEST_TEXT = 120


class Terms(NamedTuple):
    """Whose an image is, and how it may be used. Either can be unknown."""

    provider: str = ""
    licence: str = ""

    def overridden_by(self, stated: Document) -> "Terms":
        """Take what a collection, or an item's properties, state in place of these."""
        providers = stated.get("providers") or [{}]
        provider = providers[0].get("name") or stated.get("oam:producer_name")
        licence = None if stated.get("license") in NO_LICENCE else stated["license"]
        return Terms(_printable(provider or self.provider), _printable(licence or self.licence))

    @property
    def credit(self) -> str:
        return ", ".join(filter(None, [self.provider and f"© {self.provider}", self.licence]))


# The terms of the pictures in these places, which their items do not state.
OPEN_DATA = {
    "https://maxar-opendata.s3.amazonaws.com/": Terms("Maxar", "CC-BY-NC-4.0"),
    "https://vantor-opendata.s3.amazonaws.com/": Terms("Vantor", "CC-BY-NC-4.0"),
}


@dataclass(frozen=True)
class Item:
    """One picture that a catalogue offers."""

    name: str  # only to be shown
    acquisition: str  # shared by the tiles of one view
    address: str  # of the picture
    footprint: shapely.Geometry  # in degrees
    start: str  # in ISO 8601: a time in UTC, or a day
    end: str
    cloud: float | None  # as a share
    pixel_m: float | None
    off_nadir: float | None  # in degrees
    terms: Terms


def footprint_of(feature: Document) -> shapely.Geometry:
    """Return the ground that an item shows."""
    return shapely.make_valid(shapely.geometry.shape(feature["geometry"]))


def read_item(feature: Document, base: str, inherited: Terms) -> Item:
    """Read an item that was found at `base`, or a row of a GeoJSON index with a column `visual`."""
    stated = feature["properties"]
    address = resolve(_picture(feature), base)
    start = _iso_time(stated.get("start_datetime") or stated["datetime"])
    end = _iso_time(stated.get("end_datetime") or stated["datetime"])
    cloud = _number(stated, "tile:clouds_percent", "eo:cloud_cover")
    pixel_m = _number(stated, "gsd", "pan_gsd") or None
    known = next((terms for root, terms in OPEN_DATA.items() if address.startswith(root)), Terms())
    terms = Terms(inherited.provider or known.provider, inherited.licence or known.licence)
    return Item(
        name=_printable(stated.get("catalog_id") or feature.get("id") or start),
        acquisition=str(stated.get("catalog_id") or (start, end, pixel_m)),
        address=address,
        footprint=footprint_of(feature),
        start=start,
        end=end,
        cloud=None if cloud is None else min(cloud / 100, 1),
        pixel_m=pixel_m,
        off_nadir=_number(stated, "view:off_nadir"),
        terms=terms.overridden_by(stated),
    )


def _picture(feature: Document) -> str:
    """Return the link to the asset that is named or marked `visual`, or to the only GeoTIFF."""
    assets = feature.get("assets") or {}
    tiffs = [asset for asset in assets.values() if "tiff" in asset.get("type", "")]
    marked = [asset for asset in tiffs if "visual" in asset.get("roles", ())]
    column = {"href": feature["properties"].get("visual")}
    for asset in (assets.get("visual", {}), *marked, *(tiffs if len(tiffs) == 1 else ()), column):
        if asset.get("href"):
            return str(asset["href"])
    raise InputError(f"{_printable(feature.get('id'))}: has no `visual` asset.")


def _iso_time(stated: str) -> str:
    """STAC has no bare days, so publishers write one as its midnight.

    >>> _iso_time("2023-02-08T12:02:04.5+03:00"), _iso_time("2023-02-08T00:00:00Z")
    ('2023-02-08T09:02:04+00:00', '2023-02-08')
    """
    instant = str_to_datetime(stated).replace(microsecond=0)
    if instant.time() == time():
        return instant.date().isoformat()
    return instant.replace(tzinfo=instant.tzinfo or UTC).astimezone(UTC).isoformat()


def _number(stated: Document, *names: str) -> float | None:
    """Return the first of some properties that is known. Publishers write -1 for unknown."""
    values = (stated.get(name) for name in names)
    return next((v for v in values if isinstance(v, int | float) and 0 <= v < math.inf), None)


def _printable(text: Any) -> str:
    return "".join(filter(str.isprintable, str(text)))[:LONGEST_TEXT]
