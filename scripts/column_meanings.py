"""What each column of `damage.gpkg` means. `make_reference.py` makes docs/columns.md from this.

A test writes every layer, and fails for a column that is not here, or is here and not written.
"""

from typing import NamedTuple

from geodamage.classes import LIKELY_FROM
from geodamage.damage.facilities import AT_SITE_M
from geodamage.damage.routes import LONGER_WALK_M, LONGEST_CLEARING_LIST, REACH_M
from geodamage.damage.site_list import BESIDE_SITE_M, FARTHEST_STREET_M


class Section(NamedTuple):
    layers: tuple[str, ...]  # none, for columns that mean the same in any layer
    introduction: str
    meanings: dict[str, str]  # by the names of one or more columns, with spaces between them


SHARED = Section(
    (),
    "A layer's own table overrules these meanings.",
    {
        "block_id": "The block, named by its centre. The id is the same in every run",
        "site_id": "The site, named by its position. The id lasts, and is never reused",
        "worksite_id sector": "The site's [worksite id](teams.md#worksite-ids) and sector",
        "unit pcode": "The district and its [P-code](reporting.md#p-codes)",
        "latitude longitude area_m2": "The position and the area",
        "verified": "Your label. Styles, exports and totals prefer it to the model's answer",
        "unconfirmed": "A label that is [held back](labels.md#which-label-stands)",
        "review review_reason": "Whether a person should look, and why",
        "drawn": "Whether the outline came from a person",
        "change": "[What changed](updating.md#what-changed) since the last issue",
        "image acquired": "The scene that shows most of it, and its date",
        "town town_ids": "In a merged map: its folder, and the site's id in each folder",
        "verified_before status_before collapsed_before edited_by edited_at outline_id": (
            "Hidden columns that find and sign your edits. Do not change them"
        ),
    },
)

BLOCKS = Section(
    ("blocks",),
    "Each row is a block. It also counts its buildings, `people` and floor area, as `admin` does.",
    {
        "damage": "The model's [class](mapping.md#read-the-map)",
        "damage_before": "The class in the last issue",
        "damage_rate": "The [collapsed share](method.md#from-cells-to-classes) of its buildings",
        "confidence": "The chance that `damage` is right",
        "review_rank": "The order in which to check flagged blocks",
        "collapses": "The sites on it, without false or cleared ones. A site can be on several",
        "building_m2 damaged_m2": "The building area that was seen, and its damaged part",
        "lost_m2": "The part of both that is roofs gone since `--before`",
        "rejected_m2": "Ground that looks like rubble, but is in no site",
        "seen_share": "The share of the block that was seen",
        "streets": "The streets around it",
        "votes_slight votes_moderate votes_severe": "The building area that voted for each class",
        "raised_by_rate": "Whether the damage rate made the class worse than the vote",
        "entropy": "How much the grades vary under Monte Carlo dropout, from 0 to 1",
        "kept_tiles extra_tiles": "The kept tiles, and the others that had to join the vote",
    },
)

SITES = Section(
    ("collapses", "routes"),
    "Each row is a site, or the route to one.",
    {
        "rank": (
            "The order of urgency: `area_m2` times `p_collapsed` (1 if confirmed), plus "
            "`buildings_m2`. Possible sites with no collapsed building come last"
        ),
        "p_collapsed": "The chance that a building has collapsed there. Null if you drew it",
        "certainty": f"`likely` from a chance of {LIKELY_FROM}, and otherwise `possible`",
        "status": "[How far the work has come](teams.md#the-status-of-a-site)",
        "built_m2": "The building area in it",
        "buildings buildings_m2": "The collapsed footprints in it, and their area",
        "before": "`roofs` or `rubble`, if the earlier image showed that",
        "street street_m street_access": (
            f"The nearest named street within {FARTHEST_STREET_M} m, its distance and its "
            "`access`. It is an address, and often not the way there"
        ),
        "clear_road_m": "The straight distance from its outline to a clear road",
        "reached": (
            f"True if that is {REACH_M} m or less. False if it is more, and rubble adds over "
            f"{LONGER_WALK_M} m to it. Null if the nearer roads are unknown"
        ),
        "last_street route_m route_from": (
            "The route's last named street, its length, and its start: `base` or `way_in`"
        ),
    },
)

BUILDINGS = Section(
    ("buildings",),
    "Each row is one of your footprints.",
    {
        "state model_state": (
            "`collapsed`, `possibly_collapsed`, `no_collapse_seen` or `not_assessed`, with and "
            "without your labels. Only a person can give `damaged` or `standing`"
        ),
        "reason": "Why it was not assessed",
        "p_collapsed rubble_share": "The chance of a collapse, and the share of rubble under it",
        "site_id": f"The site that covers most of it, or lies within {BESIDE_SITE_M:g} m",
    },
)

ROADS = Section(
    ("roads",),
    "Each row is a road section. It ends at a junction, or where your attributes change.",
    {
        "access": "`rubble`, `no_rubble_seen` or `not_assessed`",
        "length_m rubble_m unseen_m": "Its length, the part under rubble, and the part not seen",
        "way_in": "Whether routes can start there",
        "clear_order opens_sites": (
            f"The order in which to clear up to {LONGEST_CLEARING_LIST} sections, and how many "
            "cut-off sites each one then opens"
        ),
    },
)

TOTALS = Section(
    ("admin", "totals"),
    "`admin` has the districts. `totals` has the levels above them, and last the whole map. "
    "`summary.csv` has the same columns, and the whole map's figures with the prefix "
    "`whole_map_`. Its `results_cover` says how much of the district was assessed.",
    {
        "level": "The kind of row, such as `district`, `adm1` or `outside`",
        "unit_km2 assessed_km2 assessed_share": "The district's area, and the assessed part",
        "imaged_km2 unseen_km2": "The mapped ground in the image, and the part not seen",
        "blocks slight moderate severe no_buildings not_assessed": "The blocks, by class",
        "holds_collapse no_collapse_seen": "The `slight` blocks that are yellow, and the rest",
        "verified_blocks review_blocks": "The blocks that are verified, and those flagged",
        "collapses confirmed_sites likely_sites possible_sites": "The sites. Each counts once",
        "building_m2 damaged_m2": "The building area, and its damaged part",
        "buildings collapsed_buildings possibly_collapsed_buildings "
        "reported_damaged_buildings unseen_buildings": "The footprints, by state",
        "estimated_collapsed estimated_low estimated_high sample_answers": (
            "The [checked count](checking.md#the-count), its 95% interval, and its answers"
        ),
        "people people_in_damaged_blocks people_not_assessed": (
            "All residents, those of `moderate` and `severe` blocks, and those of unseen blocks"
        ),
        "blocks_without_population": "Built blocks that your population file does not cover",
        "collapsed_floor_m2 debris_t_low debris_t_high": "The collapsed floor area, and its tonnes",
        "road_km road_km_rubble road_km_not_assessed": "Whole road sections, by `access`",
        "facilities facilities_at_sites facilities_not_assessed": "The facilities, by state",
    },
)
# These are also counted for each block, under the same names.
TOTALS_IN_BLOCKS = (
    *("buildings", "collapsed_buildings", "possibly_collapsed_buildings", "unseen_buildings"),
    *("reported_damaged_buildings", "people", "collapsed_floor_m2"),
)

FACILITIES = Section(
    ("facilities",),
    "Each row is a hospital, a school or the like.",
    {
        "name kind": "What it is",
        "state site_m": (
            f"`at_site` within {AT_SITE_M} m of a site, and the distance. Otherwise, the state of "
            "its footprint or ground"
        ),
        "block_damage": "The class of its block",
    },
)

UNSEEN = Section(
    ("unseen",),
    "Each row is mapped ground that could not be read.",
    {
        "cause": (
            "`outside the image`, `no data`, `unreadable`, `cloud or haze`, `shadow` or "
            "`too blurred`"
        )
    },
)

REPORTS = Section(
    ("reports",),
    "Each row is a field report. The report's own columns follow these.",
    {
        "report_id source source_row received": "Its id, file and row, and when you gave the file",
        "subject meaning outcome": "What it is about, what it says, and what became of it",
        "now_site_id": "The site that it belongs to today",
    },
)

VANISHED = Section(
    ("vanished_sites",),
    "Each row is a site that is no longer shown.",
    {
        "certainty last_issue": "What it was, and the last issue that showed it",
        "since_last_issue": "Whether the issue before this one showed it, or had it under cloud",
        "now_site_id": "The site that took its place",
    },
)

LABELS = Section(
    ("labels", "questions"),
    "Each row is a label or answer in the log, or a question of `review`.",
    {
        "label_id question_id image_id": "The ids of the label, the question and the imagery",
        "subject status": "What the label is about, and what became of it",
        "author time source purpose": "Who gave it, when, in which file, and why",
        "collapsed": "The answer. Null means not answered, and -1 means cannot tell",
        "answers current": "Who answered what, and whether that counts for today's map",
    },
)

REFERENCE = Section(
    ("reference",),
    "Each row is an area that your reference grades.",
    {
        "reference mapped agrees": "The reference's class, the model's, and whether they agree",
        "graded_buildings": "The buildings that gave the reference's class",
        "doubtful": "Whether possibly damaged buildings could change that class",
        "learned": "Whether the model learned from this area, which is then not scored",
    },
)

TILES = Section(
    ("tiles",),
    "Each row is a [tile](method.md#from-cells-to-classes). Few users need this layer.",
    {
        "window_west window_north": "The corner of its window",
        "damage p_slight p_moderate p_severe p_background": "Its class, and each one's chance",
        "building_share kept weight": "Its built-up share, whether that is enough, and its vote",
        "ground_m2 seen_m2 built_up_m2 footprint_m2": "All its ground, and parts of that",
        "building_m2 standing_m2 damaged_m2 rejected_m2 lost_m2": "Its parts of the block's areas",
        "earlier_roof_m2": "The roofs in `--before`",
        "street_seen_m2 street_built_m2 inner_built_m2": (
            "Its seen street, what looks built there, and what is built away from streets"
        ),
    },
)

SECTIONS = [
    *(SHARED, BLOCKS, SITES, BUILDINGS, ROADS, TOTALS, FACILITIES, UNSEEN, REPORTS, VANISHED),
    *(LABELS, REFERENCE, TILES),
]


def described_columns(layer: str) -> set[str]:
    """Return the columns of a layer that have a meaning here."""
    sections = [SHARED, *(section for section in SECTIONS if layer in section.layers)]
    columns = {name for one in sections for names in one.meanings for name in names.split()}
    return columns | set(TOTALS_IN_BLOCKS) if layer == "blocks" else columns
