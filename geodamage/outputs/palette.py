"""One set of colours for every output. They differ in lightness, for grey and the colour-blind.

Bright red is kept for what has collapsed, as on Copernicus's grading maps. Blocks are a quieter
wash under it, and roads are black and white.
"""

from typing import NamedTuple

from geodamage.classes import (
    COLLAPSED,
    CONFIRMED,
    DAMAGED,
    HOLDS_COLLAPSE,
    LIKELY,
    MILDER,
    MODERATE,
    NEW,
    NEWLY_SEEN,
    NO_BUILDINGS,
    NO_COLLAPSE_SEEN,
    NO_LONGER_SEEN,
    NO_RUBBLE_SEEN,
    NOT_ASSESSED,
    POSSIBLE,
    POSSIBLY_COLLAPSED,
    RUBBLE_ON_ROAD,
    SEVERE,
    SLIGHT,
    STANDING,
    VANISHED,
    WORSE,
)


class Swatch(NamedTuple):
    colour: str
    label: str
    opacity: float = 0.6


class Mark(NamedTuple):
    """A site is a dot from afar, and from near by an outline that lets its class show."""

    fill: str
    edge: str
    label: str
    dashed: bool = False
    size: float = 1  # of its dot


# Nothing is green, as under 50% damaged is not safe. Each fill lets the rubble show through.
CLASSES = {
    SEVERE: Swatch("#6b0f2b", "Severe: over 70% damaged", 0.55),
    MODERATE: Swatch("#e8821e", "Moderate: 50-70% damaged", 0.5),
    SLIGHT: Swatch("#ffe699", "Slight: under 50% damaged", 0.45),
    NO_BUILDINGS: Swatch("#a9c4dc", "No buildings", 0.25),
    NOT_ASSESSED: Swatch("#303030", "Not assessed: not seen", 0.9),  # always hatched
}
# Blocks are drawn and counted in these shades. `slight` takes in both an intact block and one that
# is nearly half rubble, so it is split by whether it holds a site, a ruin or much damage.
SHADES = {
    SEVERE: CLASSES[SEVERE],
    MODERATE: CLASSES[MODERATE],
    HOLDS_COLLAPSE: Swatch("#f5cf4f", "Slight, with a collapse or much damage", 0.45),
    NO_COLLAPSE_SEEN: Swatch("#fffbe6", "Slight: no collapse seen", 0.2),
    NO_BUILDINGS: CLASSES[NO_BUILDINGS],
    NOT_ASSESSED: CLASSES[NOT_ASSESSED],
}
COLLAPSE = Swatch("#f5231c", "Collapse sites")
SITES = {
    CONFIRMED: Mark(COLLAPSE.colour, "#000000", "Confirmed collapse site"),
    LIKELY: Mark(COLLAPSE.colour, "#ffffff", "Likely collapse site"),
    POSSIBLE: Mark("#ffffff", COLLAPSE.colour, "Possible collapse site", dashed=True, size=0.7),
}
CLEARED_SITE = Mark("#9a9a9a", "#ffffff", "Site cleared by a team")
REPORT = Mark("#00e5ff", "#000000", "Field report")
BUILDINGS = {
    COLLAPSED: Swatch(COLLAPSE.colour, "Building collapsed", 0.7),
    POSSIBLY_COLLAPSED: Swatch("#ffb8b0", "Building possibly collapsed"),
    DAMAGED: Swatch("#4b1d95", "Building damaged, by a report"),
    NO_COLLAPSE_SEEN: Swatch("#ffffff", "Building with no collapse seen", 0),
    STANDING: Swatch("#9be2ff", "Building standing, by an analyst", 0),
    NOT_ASSESSED: Swatch("#8794a1", "Building not assessed"),
}
# No road is called open: a street can be cut by what no image shows.
ROADS = {
    RUBBLE_ON_ROAD: Swatch("#16161d", "Rubble on the road"),
    NO_RUBBLE_SEEN: Swatch("#f2f4f0", "No rubble seen on the road"),
    NOT_ASSESSED: Swatch("#8c8c8c", "Road not assessed"),  # always dashed
}
ROAD_CASINGS = {RUBBLE_ON_ROAD: "#ffffff", NO_RUBBLE_SEEN: "#606060", NOT_ASSESSED: "#ffffff"}
ROUTE = Swatch("#1f8fff", "Route over roads with no rubble seen")
TO_CLEAR = Swatch("#ffee33", "Rubble to clear first")  # a wide band under the road
UNMAPPED = Swatch("#dde1e5", "Not graded: outside the blocks", 0.6)
UNSEEN = Swatch(CLASSES[NOT_ASSESSED].colour, "Ground not seen")  # hatched, over the classes
# Since the last issue. Blocks are filled, and sites ringed.
CHANGES = {
    WORSE: Swatch("#d7191c", "Worse", 0.7),
    MILDER: Swatch("#74add1", "Milder"),
    NEWLY_SEEN: Swatch("#ffd92f", "Newly seen"),
    NO_LONGER_SEEN: Swatch("#303030", "No longer seen"),
}
UNCHANGED = Swatch("#ffffff", "Unchanged", 0.1)
SITE_CHANGES = {
    NEW: Swatch(COLLAPSE.colour, "New site"),
    VANISHED: Swatch("#8fdcff", "Site that no longer shows"),
    NO_LONGER_SEEN: Swatch("#000000", "Earlier site, now out of sight"),
}
BORDER = Swatch("#7a7ac8", "District border")
SECTOR = Swatch("#00695c", "Sector border")
CHOSEN = Swatch("#0a3d91", "The place that is chosen")
REVIEW = Swatch("#0b5cff", "To be checked by a person")
DISAGREES = Swatch("#00d5e8", "Disagrees with the reference")
# Each step of the damage rate, with the rate at which it ends.
RATES = [
    (0.1, Swatch("#fff3c4", "Under 10% damaged")),
    (0.3, Swatch("#ffdd75", "10-30%")),
    (0.5, Swatch("#f9b957", "30-50%")),
    (0.7, Swatch(CLASSES[MODERATE].colour, "50-70%")),
    (1.01, Swatch(CLASSES[SEVERE].colour, "Over 70%", 0.55)),
]
# The districts of an overview, each with its least number of likely and confirmed sites.
DISTRICTS = [
    (100, Swatch(CLASSES[SEVERE].colour, "100 or more likely sites", 0.6)),
    (10, Swatch(CLASSES[MODERATE].colour, "10 to 99 likely sites", 0.6)),
    (0, Swatch(SHADES[HOLDS_COLLAPSE].colour, "Fewer, or other damage", 0.6)),
]
QUIET_DISTRICT = Swatch(SHADES[NO_COLLAPSE_SEEN].colour, "No collapse seen", 0.2)
