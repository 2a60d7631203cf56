"""Cover maps painted by colour, so that what must hold does not hang on any model's weights."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import shapely
from hypothesis import strategies as st
from rasterio.features import rasterize
from rasterio.transform import from_origin

from geodamage.damage.assessment import grade, measure
from geodamage.damage.damage_map import Settings
from geodamage.imagery.reader import Pixels
from geodamage.inference.cover_raster import CoverRaster
from geodamage.inference.encoding import encode_chunk
from geodamage.inference.store import Inference
from geodamage.inference.windows import chunks
from geodamage.models.card import Calibration
from geodamage.models.folder import load_model
from geodamage.models.runtime import Encoded
from geodamage.vectors.blocks import named_blocks
from geodamage.vectors.layout import Layout

CRS = 32634
ORIGIN = np.array([558, 4464]) * 896.0 - 112  # four chunks meet at (112, 112)
ROOF, RUBBLE, CLOUD = (0, 0, 255), (255, 0, 0), (0, 255, 0)
# A cell is as much rubble as it is painted, and any of half or more is a possible site.
CALIBRATION = Calibration(
    rubble_from=0.5, built_weight=0, site_slope=1, site_bias=-1, class_slope=2
)


def silent_model():
    """Return a model whose head calls every tile slight, and leaves the rest to its cover map."""
    model = load_model()
    head = replace(model.head, weight=0 * model.head.weight, bias=np.float32([9, 0, 0, 0]))
    return replace(model, head=head, card=replace(model.card, cover=CALIBRATION))


MODEL = silent_model()
seeds = st.integers(0, 2**32)


def placed(shape):
    return shapely.transform(shape, lambda points: points + ORIGIN)


def box(*edges):
    return placed(shapely.box(*edges))


TOWN = box(0, 0, 224, 224)


def by_colour(windows, masks):
    """An encoder for which red is rubble, green is cloud, blue is roof and black is ground."""
    answers = []
    for window, tiles in zip(windows, masks, strict=True):
        rubble, cloud, roof = window[::8, ::8].transpose(2, 0, 1) / np.float32(255)
        cover = np.stack([1 - rubble - cloud - roof, roof, rubble, cloud])
        vectors = np.zeros((len(tiles), MODEL.head.direct.shape[1]))
        answers.append(Encoded(vectors, cover, np.stack([rubble - 3 * roof, roof / 10])))
    return answers


def encoded(layout, painted, stride=224, blurred=()):
    """Yield the chunks of an image of these pairs of a shape and a colour."""
    for chunk in chunks(layout, stride):
        size = round(chunk.bounds[2] - chunk.west) // 4
        grid = {"out_shape": (size, size), "transform": from_origin(chunk.west, chunk.north, 4, 4)}
        bands = [[(shape, colour[band]) for shape, colour in painted] for band in range(3)]
        rgb = np.dstack([rasterize(band, dtype="uint8", **grid) for band in bands])
        valid, soft = (rasterize(shapes, **grid) > 0 for shapes in ([layout.image], blurred))
        layers = (cells.repeat(8, 0).repeat(8, 1) for cells in (rgb, valid, soft, valid & False))
        yield encode_chunk(chunk, Pixels(*layers), by_colour)[0]


def inferred(views, stride=224, before=()):
    def by_corner(views):
        return {(view.cover.west, view.cover.north): view for view in views}

    def raster(views):
        return CoverRaster({corner: view.cover for corner, view in views.items()}.get, stride)

    views, before = by_corner(views), by_corner(before)
    earlier = raster(before) if before else None
    return Inference(list(views), raster(views), earlier, lambda corner: views[corner].tiles)


def laid_out(shapes, **others):
    blocks = named_blocks(gpd.GeoDataFrame(geometry=list(shapes), crs=CRS))
    return Layout(blocks, **{"area": TOWN, "image": TOWN} | others)


def assessed(layout, painted, stride=224, model=MODEL, before=None, rules="default", **options):
    earlier = () if before is None else encoded(layout, before, stride)
    inference = inferred(encoded(layout, painted, stride, **options), stride, earlier)
    return grade(measure(inference, layout, model.card.cover), model, Settings(stride, rules=rules))


def squares(side, gap=0):
    starts = np.arange(0, 224, side)
    return [box(x, y, x + side - gap, y + side - gap) for x in starts for y in starts]


def heaps(rng):
    corners = rng.integers(0, 50, (12, 2)) * 4
    return [
        (
            box(*corner, *(corner + rng.integers(1, 7, 2) * 4)),
            (red := rng.integers(60, 250), 0, 250 - red),
        )
        for corner in corners
    ]
