"""A corner of the sample image, to write in other forms and read back."""

import pytest
from helpers import read_image

from geodamage.errors import InputError
from geodamage.imagery.mosaic import read_mosaics
from geodamage.imagery.opening import as_imagery, open_scenes

WHOLE, PLACE = read_image()
PIXELS = WHOLE[:, :256, :256]
WEST, NORTH = PLACE["transform"].c, PLACE["transform"].f
BOUNDS = WEST, NORTH - 128, WEST + 128, NORTH


def shown(*images, **options):
    """Return the red, green, blue and alpha that are read for the ground of PIXELS."""
    imagery = as_imagery(*open_scenes(images, **options))
    assert len(imagery.deliveries) == 1
    return read_mosaics(imagery.scenes, imagery.crs, [BOUNDS])[0].layers


def cause(*images, **options):
    with pytest.raises(InputError) as refused:
        as_imagery(*open_scenes(images, **options))
    return str(refused.value)
