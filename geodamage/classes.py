"""The damage scale and the units of the method, defined once."""

SLIGHT = "slight"
MODERATE = "moderate"
SEVERE = "severe"
NO_BUILDINGS = "no_buildings"
NOT_ASSESSED = "not_assessed"
BACKGROUND = "background"

GRADES = (SLIGHT, MODERATE, SEVERE)  # mildest first
TILE_CLASSES = (*GRADES, BACKGROUND)
BLOCK_CLASSES = (*GRADES, NO_BUILDINGS, NOT_ASSESSED)
# The kinds of `slight`.
HOLDS_COLLAPSE = "holds_collapse"
NO_COLLAPSE_SEEN = "no_collapse_seen"

# Share of damaged buildings: moderate from the first, severe above the second.
MODERATE_FROM = 0.5
SEVERE_ABOVE = 0.7

# How sure a site is.
LIKELY = "likely"
POSSIBLE = "possible"
# By its chance of a collapse. With less it is no site.
LIKELY_FROM = 0.75
POSSIBLE_FROM = 0.2
# What an analyst can say of one.
CONFIRMED = "confirmed"
FALSE = "false"
# How far the work at one has come. A cleared site needs no team.
ASSIGNED = "assigned"
SEARCHING = "searching"
CLEARED = "cleared"
STATUSES = (ASSIGNED, SEARCHING, CLEARED)
RUBBLE_ON_ROAD = "rubble"
NO_RUBBLE_SEEN = "no_rubble_seen"
# A building's state.
COLLAPSED = "collapsed"
POSSIBLY_COLLAPSED = "possibly_collapsed"
# By its chance of a collapse.
COLLAPSED_FROM = 0.5
POSSIBLY_COLLAPSED_FROM = 0.35
# Only a person can say these. The model says NO_COLLAPSE_SEEN.
DAMAGED = "damaged"
STANDING = "standing"

# What became of a block, and of a site, since the last map.
WORSE = "worse"
MILDER = "milder"
NEWLY_SEEN = "newly_seen"
NO_LONGER_SEEN = "no_longer_seen"
NEW = "new"
VANISHED = "vanished"
MERGED = "merged"  # into another site
NOT_MAPPED = "not_mapped"  # the map no longer covers it
WITHDRAWN = "withdrawn"  # by another model or by its author, though the image is the same

# Why ground was not seen.
OUTSIDE = "outside the image"
NO_DATA = "no data"
UNREADABLE = "unreadable"
CLOUD = "cloud or haze"
SHADOW = "shadow"
BLURRED = "too blurred"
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

LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ"  # of ids: without I and O, which pass for digits


def grade(rate: float) -> str:
    """Return the class for a share of damaged buildings.

    >>> [grade(rate) for rate in (0.49, 0.5, 0.7, 0.71)]
    ['slight', 'moderate', 'moderate', 'severe']
    """
    return SEVERE if rate > SEVERE_ABOVE else MODERATE if rate >= MODERATE_FROM else SLIGHT
