"""The damage scale and the units of the method, defined once."""

SLIGHT, MODERATE, SEVERE = "slight", "moderate", "severe"
NO_BUILDINGS, NOT_ASSESSED = "no_buildings", "not_assessed"
BACKGROUND = "background"

GRADES = (SLIGHT, MODERATE, SEVERE)  # mildest first
TILE_CLASSES = (*GRADES, BACKGROUND)
BLOCK_CLASSES = (*GRADES, NO_BUILDINGS, NOT_ASSESSED)
HOLDS_COLLAPSE, NO_COLLAPSE_SEEN = "holds_collapse", "no_collapse_seen"  # the kinds of `slight`

# Share of damaged buildings: moderate from the first, severe above the second.
MODERATE_FROM, SEVERE_ABOVE = 0.5, 0.7

LIKELY, POSSIBLE = "likely", "possible"  # how sure a site is,
LIKELY_FROM, POSSIBLE_FROM = 0.75, 0.2  # by its chance of a collapse. With less it is no site
CONFIRMED, FALSE = "confirmed", "false"  # what an analyst can say of one
RUBBLE_ON_ROAD, NO_RUBBLE_SEEN = "rubble", "no_rubble_seen"
COLLAPSED, POSSIBLY_COLLAPSED = "collapsed", "possibly_collapsed"  # a building's state,
COLLAPSED_FROM, POSSIBLY_COLLAPSED_FROM = 0.5, 0.35  # by its chance of a collapse
STANDING = "standing"  # only a person can say so. The model says NO_COLLAPSE_SEEN

# What became of a block, and of a site, since the last map.
WORSE, MILDER, NEWLY_SEEN, NO_LONGER_SEEN = "worse", "milder", "newly_seen", "no_longer_seen"
NEW, VANISHED = "new", "vanished"

# Why ground was not seen.
OUTSIDE, NO_DATA, UNREADABLE = "outside the image", "no data", "unreadable"
CLOUD, SHADOW, BLURRED = "cloud or haze", "shadow", "too blurred"
CAUSES = (OUTSIDE, NO_DATA, UNREADABLE, CLOUD, SHADOW, BLURRED)

# What a cell of a cover map can show.
COVER = ("ground", "building", "rubble", "unseen")
GROUND, BUILDING, RUBBLE, UNSEEN = range(len(COVER))

PIXEL_M = 0.5
WINDOW_PX = 224
CELL_PX = 8
WINDOW_M = WINDOW_PX * PIXEL_M
CELL_M = CELL_PX * PIXEL_M
WINDOW_CELLS = WINDOW_PX // CELL_PX


def grade(rate: float) -> str:
    """Return the class for a share of damaged buildings.

    >>> [grade(rate) for rate in (0.49, 0.5, 0.7, 0.71)]
    ['slight', 'moderate', 'moderate', 'severe']
    """
    return SEVERE if rate > SEVERE_ABOVE else MODERATE if rate >= MODERATE_FROM else SLIGHT
