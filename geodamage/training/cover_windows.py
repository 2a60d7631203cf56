"""A dataset's cover windows: whole windows, each beside what graded buildings claim of its cells.

Claims are (28, 28, 3) shares of each cell: standing, fallen, and anything but rubble. Their sum
is the cell's weight, which is 0 where the labels say nothing.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from rasterio.features import rasterize
from rasterio.transform import from_origin

from geodamage.classes import CELL_PX, PIXEL_M, WINDOW_CELLS, WINDOW_M, WINDOW_PX
from geodamage.errors import InputError
from geodamage.geometry import Bounds
from geodamage.grid import cell_means, shape_of
from geodamage.imagery.reader import Imagery
from geodamage.training.class_folders import COVER_FOLDER, is_ours
from geodamage.training.samples import Cells
from geodamage.training.tile_samples import cut_sample

FALLEN = "fallen"
HALF_FALLEN = "damaged"
DOUBTFUL = "doubtful"
STANDING = "standing"
# For each survey, in metres: the radius of a building that is only a point, and how far from a
# damaged one rubble may lie.
REACHES = {
    "buildings": (0, 8),
    "houses": (4.5, 11),
    "chips": (5.5, 14),
    "outlines": (0, 20),
    "points": (10, 32),
    "intact": (0, 0),
}

NOT_RUBBLE = "not rubble"  # a false site, which may be roof or ground
CLAIMS = (STANDING, FALLEN, NOT_RUBBLE)
POINT_RADIUS_M = REACHES["houses"][0]


def burn_buildings(
    buildings: gpd.GeoDataFrame, survey: str, bounds: Bounds
) -> tuple[Cells, Cells, Cells]:
    """Return the share of each cell that stands, that is destroyed, and that is near damage."""
    radius_m, spread_m = REACHES[survey]
    outlines = buildings.buffer(radius_m)
    stands = buildings.state == STANDING
    standing = burn_cells(outlines[stands], bounds)
    destroyed = burn_cells(outlines[buildings.state == FALLEN], bounds)
    return standing, destroyed, burn_cells(buildings[~stands].buffer(spread_m), bounds)


def burn_cells(shapes: gpd.GeoSeries, bounds: Bounds) -> Cells:
    """Return the share of each cell that the shapes cover."""
    size = shape_of(bounds)
    transform = from_origin(bounds[0], bounds[3], PIXEL_M, PIXEL_M)
    if shapes.empty:
        return np.zeros((size[0] // CELL_PX, size[1] // CELL_PX), np.float32)
    return cell_means(rasterize(shapes, size, transform=transform, dtype="uint8"))


def choose_windows(buildings: gpd.GeoDataFrame, stride: int) -> gpd.GeoDataFrame:
    """Return the windows that hold a building with a claim, and their `class`: the worst in each.

    Buildings have a `state`.
    """
    claiming = buildings[buildings.state.isin(CLAIMS)]
    step_m = stride * PIXEL_M
    overlaps = range(-(-WINDOW_PX // stride))
    nearest = np.unique(claiming.representative_point().get_coordinates() // step_m, axis=0)
    corners = [nearest + np.array([-left, up + 1]) for left, up in product(overlaps, repeat=2)]
    west, north = np.unique(np.concatenate(corners), axis=0).T * step_m
    boxes = shapely.box(west, north - WINDOW_M, west + WINDOW_M, north)
    windows = gpd.GeoDataFrame({"west": west, "north": north}, geometry=boxes, crs=buildings.crs)
    ruins = claiming[claiming.state == FALLEN].representative_point()
    ruined = windows.index.isin(windows.sindex.query(ruins, "intersects")[1])
    return windows.assign(
        block_id=pd.Series(dtype="str"),
        labelled_by="labels",
        **{"class": np.where(ruined, FALLEN, STANDING)},
    )


def burn_claims(buildings: gpd.GeoDataFrame, bounds: Bounds) -> Cells:
    """Return what buildings claim of each cell. Where they overlap, the fallen one counts."""
    near = buildings.iloc[buildings.sindex.query(shapely.box(*bounds).buffer(WINDOW_M / 4))]
    near = near.set_geometry(near.geometry.where(near.area > 0, near.buffer(POINT_RADIUS_M)))
    false = near.state == NOT_RUBBLE
    standing, fallen, doubtful = burn_buildings(near[~false], "buildings", bounds)
    # Beside a ruin, an outline that is a few metres off may lie on its rubble.
    standing = np.minimum(standing, 1 - fallen)
    standing *= 1 - doubtful / 2
    not_rubble = np.minimum(burn_cells(near.geometry[false], bounds), 1 - fallen - standing)
    return np.dstack([standing, fallen, not_rubble])


def write_windows(
    windows: gpd.GeoDataFrame,
    buildings: gpd.GeoDataFrame,
    imagery: Imagery,
    folder: Path,
    advance: Callable[[int, int], None],
) -> gpd.GeoDataFrame:
    """Return the windows written, with their `file`: those that show some labelled ground."""
    files = {}
    for done, window in enumerate(windows.itertuples(), 1):
        with suppress(InputError):  # it reaches an unreadable part
            image = cut_sample(imagery, window.west, window.north, window.geometry)
            shown = cell_means(np.asarray(image.getchannel("A")) > 0)
            claims = burn_claims(buildings, window.geometry.bounds) * (shown > 0.7)[..., None]
            if claims.any():
                files[window.Index] = file = f"{COVER_FOLDER}/{window.split}/{done:06}.png"
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                image.save(folder / file, compress_level=1)
                np.save((folder / file).with_suffix(".npy"), claims.astype(np.float16))
        advance(done, len(windows))
    return windows.loc[list(files)].assign(file=pd.Series(files, dtype="str"))


def list_windows(datasets: Sequence[str | Path], split: str = "*") -> list[Path]:
    """Return the cover windows that datasets hold, in one split or in all."""
    ours = filter(is_ours, map(Path, datasets))
    return [path for one in ours for path in sorted(one.glob(f"{COVER_FOLDER}/{split}/[!.]*.png"))]


def load_claims(window: Path) -> Cells:
    """Return the claims that are stored beside a window."""
    path = window.with_suffix(".npy")
    try:
        claims = np.load(path, allow_pickle=False).astype(np.float32)
        if claims.shape != (WINDOW_CELLS, WINDOW_CELLS, len(CLAIMS)) or not (claims >= 0).all():
            raise ValueError("not shares of a window's cells")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"{path}: is missing or damaged. Copy the dataset again, or delete {window.name}."
        ) from error
    return np.asarray(claims)
