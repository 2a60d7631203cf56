"""Web tiles, in z/x/y folders or MBTiles. Only the tiles say truly where such a set lies."""

import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import escape

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from rasterio import DatasetReader

from geodamage.errors import InputError
from geodamage.geometry import connected
from geodamage.imagery.sources import Source

Indices = NDArray[np.int64]  # (tiles, 2): columns from the west, and rows from the north
Span = tuple[int, int, int, int]  # the first column and row, and those after the last
WORLD_M = 40_075_016.68557849  # across Web Mercator
TILE = r"/([12]?\d)/(\d+)/(\d+)\.(?:png|jpe?g|webp)$"
SEAM_REACH_M = 5000  # more than is read at once
NEAR_TILES = 8  # tiles further apart than about this are separate scenes
SAMPLED_TILES = 24  # whose seams are compared
SCHEMES = {"xyz": "${x}/${y}", "tms": "${x}/${y}", "zyx": "${y}/${x}"}  # TMS counts from the south
FOLDER = """<GDAL_WMS>
  <Service name="TMS"><ServerUrl>{url}</ServerUrl></Service>
  <DataWindow>
    <UpperLeftX>{west}</UpperLeftX><UpperLeftY>{north}</UpperLeftY>
    <LowerRightX>{east}</LowerRightX><LowerRightY>{south}</LowerRightY>
    <TileLevel>0</TileLevel><TileX>{left}</TileX><TileY>{top}</TileY>
    <SizeX>{width}</SizeX><SizeY>{height}</SizeY><YOrigin>{origin}</YOrigin>
  </DataWindow>
  <Projection>EPSG:3857</Projection>
  <BlockSizeX>{tile_px}</BlockSizeX><BlockSizeY>{tile_px}</BlockSizeY>
  <BandsCount>4</BandsCount><OverviewCount>0</OverviewCount>
  <ZeroBlockHttpCodes>404</ZeroBlockHttpCodes>
</GDAL_WMS>"""


def pyramid_of(path: Path) -> Path | None:
    """Return the folder that holds the zoom levels, if a path is that of a web tile."""
    path = path.absolute()
    if not (found := re.search(TILE, path.as_posix(), re.I)):
        return None
    zoom, *numbers = map(int, found.groups())
    return path.parents[2] if max(numbers) < 2**zoom else None  # folders of months and days are not


def folder_sources(folder: Path) -> list[Source]:
    """Describe the finest zoom level of a folder, with a source for each run of tiles."""
    paths = sorted(path for path in folder.glob("*/*/*") if pyramid_of(path))
    zoom = max(int(path.parts[-3]) for path in paths)
    tiles = {(int(p.parts[-2]), int(p.stem)): p for p in paths if int(p.parts[-3]) == zoom}
    scheme = _scheme(folder, tiles)
    tile_px = _tile_px(folder, tiles)
    sources = []
    for example in {path.suffix: path for path in tiles.values()}.values():  # edges may be PNG
        url = f"{example.parents[1].as_uri()}/{SCHEMES[scheme]}{example.suffix}"
        names = [name for name, path in tiles.items() if path.suffix == example.suffix]
        for span in _runs(_placed(np.array(names), scheme, zoom)):
            left, top, right, bottom = span
            address = FOLDER.format(
                url=escape(url),
                left=left,
                # GDAL counts TMS's rows from the foot of the span, and takes this off them.
                top=bottom - 2**zoom if scheme == "tms" else top,
                origin="bottom" if scheme == "tms" else "top",
                width=(right - left) * tile_px,
                height=(bottom - top) * tile_px,
                tile_px=tile_px,
                **dict(zip(("west", "south", "east", "north"), _bounds(span, zoom), strict=True)),
            )
            sources.append(Source((str(folder),), address))
    return sources


def mbtiles_sources(path: str, dataset: DatasetReader) -> list[Source]:
    """Return a source for each run of tiles. The stated bounds are often those of the world."""
    query = (
        "SELECT zoom_level, tile_column, tile_row FROM tiles "
        "WHERE zoom_level = (SELECT max(zoom_level) FROM tiles)"
    )
    uri = f"file:{quote(path)}?immutable=1"  # SQLite refuses the host in a network share's as_uri()
    try:
        with closing(sqlite3.connect(uri, uri=True)) as database:
            tiles = np.array(database.execute(query).fetchall())
    except sqlite3.Error as error:
        raise InputError(f"{Path(path).name}: its tiles are damaged. Copy it again.") from error
    if not len(tiles):
        raise InputError(f"{Path(path).name}: holds no tiles. Export it again.")
    zoom = int(tiles[0, 0])
    sources = []
    for span in _runs(_placed(tiles[:, 1:], "tms", zoom)):
        run = shapely.box(*_bounds(span, zoom))
        stated = run & shapely.box(*dataset.bounds)  # true bounds cut off the tiles' padding
        edges = map(repr, (stated if stated.area else run).bounds)
        options = zip(("MINX", "MINY", "MAXX", "MAXY"), edges, strict=True)
        sources.append(Source((path,), path, (*options, ("ZOOM_LEVEL", str(zoom)))))
    return sources


def without_seam(crs: str, west: float, east: float) -> str:
    """Return a Web Mercator that runs on past 180 degrees, for a scene that lies there."""
    edge = max(west, east, key=abs)
    if crs != "EPSG:3857" or abs(edge) < WORLD_M / 2 - SEAM_REACH_M:
        return crs
    return f"+proj=webmerc +datum=WGS84 +lon_0=180 +x_0={np.sign(edge) * WORLD_M / 2}"


def _placed(names: Indices, scheme: str, zoom: int) -> Indices:
    """Turn the two numbers in the tiles' names into their columns and rows."""
    first, second = names.T
    forms = {"xyz": (first, second), "tms": (first, 2**zoom - 1 - second), "zyx": (second, first)}
    return np.stack(forms[scheme], 1)


def _runs(tiles: Indices) -> list[Span]:
    """Return the span of each group of tiles that lie near each other."""
    squares, square = np.unique(tiles // NEAR_TILES, axis=0, return_inverse=True)
    points = shapely.points(squares)
    first, second = shapely.STRtree(points).query(points, "dwithin", 1.5)
    run = connected(first, second, len(points))[square.ravel()]
    groups = (tiles[run == number] for number in range(run.max() + 1))
    return [(*group.min(0).tolist(), *(group.max(0) + 1).tolist()) for group in groups]


def _bounds(span: Span, zoom: int) -> tuple[float, float, float, float]:
    west, north, east, south = ((np.divide(span, 2**zoom) - 0.5) * WORLD_M).tolist()
    return west, -south, east, -north


def _scheme(folder: Path, tiles: dict[tuple[int, int], Path]) -> str:
    """Find the numbering under which neighbours join. Nothing in a folder need state it."""
    resource = folder / "tilemapresource.xml"  # gdal2tiles writes it, for TMS alone
    if resource.is_file() and re.search(rb'profile="(geodetic|raster)"', resource.read_bytes()):
        raise InputError(
            f"{folder.name}: its tiles are not in Web Mercator. Give the image they were cut from."
        )
    steps = dict.fromkeys(["tms", *SCHEMES] if resource.is_file() else SCHEMES, 0.0)
    pairs = [(path, tiles[a, b + 1]) for (a, b), path in tiles.items() if (a, b + 1) in tiles]
    for pair in pairs[:: len(pairs) // SAMPLED_TILES + 1]:
        with suppress(OSError, ValueError):  # a damaged tile is reported when it is mapped
            this, following = np.array([_grey(path) for path in pair])
            steps["xyz"] += np.abs(this[-1] - following[0]).mean()
            steps["tms"] += np.abs(this[0] - following[-1]).mean()
            steps["zyx"] += np.abs(this[:, -1] - following[:, 0]).mean()
    return min(steps, key=steps.__getitem__)


def _tile_px(folder: Path, tiles: dict[tuple[int, int], Path]) -> int:
    for path in tiles.values():
        with suppress(OSError):
            return len(_grey(path))
    raise InputError(f"{folder.name}: none of its tiles is a picture. Download them again.")


def _grey(path: Path) -> NDArray[np.float32]:
    with Image.open(path) as tile:
        return np.asarray(tile.convert("RGBA").convert("L"), np.float32)
