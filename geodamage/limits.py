"""Sizes past which input is refused. Each lies well above real use."""

AREA_KM2 = 10_000  # of a province, whose outputs then take about 6.5 GB of memory to write
WIDEST_IMAGE_KM = 1_000  # along a side of one file, even with --bbox
VERTICES = 20_000_000  # in one layer, near the image
# Of one layer's lines: so many, and so many more.
CROSSINGS = 10_000
CROSSINGS_A_KM2 = 5000
OVERLAPPING_POLYGONS = 50  # blocks or footprints on one spot; each repeats the work there
ROAD_KM_A_KM2 = 500  # Aleppo's densest quarter has 51; crossings grow as the square of this
MODEL_BYTES = 1_000_000_000  # in one file
MODEL_WEIGHTS = 250_000_000  # as many as fit in that
COARSEST_PIXEL_M = 1.6  # a house is then a few pixels, and rubble has no texture
SAMPLE_SIZE = 2000  # questions: some hours of looking, in a page that can still be sent
SMALL_FILES = 1000  # of imagery, each of which costs as much to open as a large one
SMALL_FILE_PX = 1_000_000
# Of one catalogue, for one area. Maxar's event in Morocco has 8,724 items.
CATALOGUE_DOCUMENTS = 50_000
CATALOGUE_PAGES = 200
