"""Roads, footprints and districts from Overture Maps, or from a copy of one of its releases."""

import json
import re
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import aiohttp
import fsspec
import geopandas as gpd
import overturemaps
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import shapely

from geodamage.catalogues.links import TIMEOUT_S, WAITS_S, is_web
from geodamage.errors import InputError, ServerError
from geodamage.geometry import Bounds
from geodamage.vectors.crs import WGS84

# The theme and type that hold each layer.
TYPES = {
    "roads": ("transportation", "segment"),
    "footprints": ("buildings", "building"),
    "admin": ("divisions", "division_area"),
}
RELEASE = r"s3://overturemaps-us-west-2/release/([\w.-]+)/?"
# Kinds of district, the finest first.
LEVELS = (
    *("microhood", "neighborhood", "macrohood", "borough", "locality", "localadmin"),
    *("county", "macrocounty", "region", "macroregion", "dependency", "country"),
)
LEAST_COVER = 0.5  # of the area's land, by the districts of one level
LEAST_REST = 1e-8  # square degrees, or about 100 m²
REST = "Outside the districts"


def check_source(source: str | None) -> None:
    """Refuse what can be no release of Overture's."""
    if source and not (is_web(source) or re.fullmatch(RELEASE, source) or Path(source).is_dir()):
        raise InputError(
            f"--overture {source}: no such folder. Give the folder or HTTP URL of a release, which "
            "holds the likes of theme=buildings."
        )


def read_overture(layer: str, bounds: Bounds, source: str | None) -> gpd.GeoDataFrame:
    """Return the features of a layer that reach into a box of degrees. There may be none."""
    table = _with_retries(layer, bounds, source)
    box = shapely.box(*bounds)
    shapes = shapely.from_wkb(table["geometry"].to_pylist(), on_invalid="fix")
    found = gpd.GeoDataFrame(_attributes(table), geometry=shapes, crs=WGS84)
    found = found[found.intersects(box)]
    if layer == "roads" and "subtype" in found:
        return found[found.subtype == "road"]
    return found


def districts(divisions: gpd.GeoDataFrame, area: shapely.Geometry) -> gpd.GeoDataFrame:
    """Return the finest level of divisions that covers half of an area, and a unit for the rest.

    `map` grades only the ground inside districts, so none may be left between them.
    """
    divisions = divisions.set_geometry(divisions.make_valid())
    land = divisions[divisions.intersects(area) & (divisions.get("class") != "maritime")]
    if land.empty:
        return land
    covers = land.intersection(area)
    level = land.get("subtype", pd.Series("", land.index))
    enough = LEAST_COVER * covers.union_all().area
    fitting = (name for name in LEVELS if covers[level == name].union_all().area >= enough)
    units = land[level == name] if (name := next(fitting, None)) else land
    rest = area - units.union_all()
    if rest.area < LEAST_REST:
        return units
    return pd.concat([units, gpd.GeoDataFrame({"name": [REST]}, geometry=[rest], crs=WGS84)])


def _with_retries(layer: str, bounds: Bounds, source: str | None) -> pa.Table:
    waits = iter(WAITS_S)
    while True:
        try:
            return _read(layer, bounds, source)
        except InputError:
            raise
        except pa.ArrowInvalid as error:
            raise InputError(
                f"Overture's {layer}: its files are damaged, or not Overture's GeoParquet. Check "
                "--overture."
            ) from error
        except Exception as error:  # Overture's library raises no narrower kind
            if (wait := next(waits, None)) is None:
                raise ServerError(
                    f'Overture\'s {layer}: the download keeps failing ("{error}"). Check your '
                    "connection, or try later."
                ) from error
            time.sleep(wait)


def _read(layer: str, bounds: Bounds, source: str | None) -> pa.Table:
    theme, kind = TYPES[layer]
    release = re.fullmatch(RELEASE, source or "")
    if source and not release:
        return _read_copy(source, theme, kind, bounds)
    connect_s, request_s = TIMEOUT_S
    reader = overturemaps.record_batch_reader(
        kind, bounds, release and release[1], connect_timeout=connect_s, request_timeout=request_s
    )
    if reader is None:
        raise OSError("its files cannot be opened")
    return reader.read_all()


def _read_copy(source: str, theme: str, kind: str, bounds: Bounds) -> pa.Table:
    """Read only the row groups that reach the box. Overture's library reads only its own bucket."""
    timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_S[0], sock_read=TIMEOUT_S[1])
    session = {"timeout": timeout, "trust_env": True}
    system, root = fsspec.url_to_fs(source, client_kwargs=session, skip_instance_cache=True)

    def listing(folder: str) -> list[str]:
        with suppress(FileNotFoundError):
            return list(system.ls(f"{root.rstrip('/')}/{folder}", detail=False))
        return []

    files = [file for file in listing(f"theme={theme}/type={kind}/") if file.endswith("parquet")]
    if not files and not any("/theme=" in unquote(folder) for folder in listing("")):
        raise InputError(
            "--overture: holds no release. Give the folder that lists the likes of theme=buildings."
        )
    if not files:
        return pa.table({"geometry": pa.array([], pa.binary())})
    west, south, east, north = bounds
    across = (pc.field("bbox", "xmin") < east) & (pc.field("bbox", "xmax") > west)
    along = (pc.field("bbox", "ymin") < north) & (pc.field("bbox", "ymax") > south)
    dataset = ds.dataset(files, filesystem=system)
    return dataset.to_table(filter=across & along if "bbox" in dataset.schema.names else None)


def _attributes(table: pa.Table) -> pd.DataFrame:
    """Keep what a GeoPackage can hold: the plain columns, the name, and the flags of roads."""
    plain = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    attributes = table.select(plain).drop_columns("geometry").to_pandas(ignore_metadata=True)
    attributes = attributes.reindex(range(len(table)))
    if "names" in table.column_names:
        attributes["name"] = [names and names["primary"] for names in table["names"].to_pylist()]
    if "road_flags" in table.column_names:
        flags = table["road_flags"].to_pylist()
        attributes["road_flags"] = [json.dumps(rules) if rules else None for rules in flags]
    return attributes
