"""Sizes past which input is refused. Each lies well above real use."""

AREA_KM2 = 20_000
VERTICES = 20_000_000  # in one layer, near the image
MODEL_BYTES = 1_000_000_000  # in one file
COARSEST_PIXEL_M = 1.6  # a house is then a few pixels, and rubble has no texture
