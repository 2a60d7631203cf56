"""The table of consequences in words, the same on the briefing and the wall map."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from geodamage.classes import OUTSIDE
from geodamage.damage.debris import HIGH_T_A_M2, LOW_T_A_M2
from geodamage.damage.facilities import AT_SITE, AT_SITE_M
from geodamage.outputs.rendering import counted, number, percent
from geodamage.project.summary import Summary, records
from geodamage.validation.headline import BUILDINGS

Row = Mapping[str, Any]  # of layer `admin` or `totals`
UNKNOWN = "unknown"
JOIN = "\N{NO-BREAK SPACE}"
MOST_NAMED = 4  # facilities in a note. The briefing lists them all


class Cell(NamedTuple):
    """A figure, and what it is a part of or its range."""

    figure: str
    context: str = ""


class Column(NamedTuple):
    """One kind of consequence."""

    heading: str
    cell: Callable[[Row], Cell]
    topic: str = ""  # begins the note
    note: str = ""  # the assumption, and how much was not seen


def columns(summary: Summary) -> list[Column]:
    """Return a column for each figure that the map has the input for."""
    found = [_ground(summary), _buildings(summary)]
    optional = {
        "people": _people,
        "road_km": _roads,
        "facilities": _facilities,
        "debris_t_low": _debris,
    }
    return found + [make(summary) for name, make in optional.items() if name in summary.whole_map]


def worst_districts(summary: Summary) -> list[Row]:
    """Return the districts, most rubble first. A map without any has only its whole row."""
    districts = summary.districts if len(summary.admin) else []
    return sorted(districts, key=lambda row: -row["damaged_m2"])


def short_rows(summary: Summary, most: int) -> tuple[list[Row], str]:
    """Return the worst districts and the whole map, and a line on any that are left out."""
    districts = worst_districts(summary)
    if len(districts) == 1:  # the whole map would repeat it
        return districts, ""
    cut = f"These are the {most} of {number(len(districts))} districts with most rubble. "
    return [*districts[:most], summary.whole_map], cut if len(districts) > most else ""


def name_of(row: Row) -> str:
    """Return a row's name, with its P-code unless the name holds it."""
    code = row.get("pcode")
    return str(f"{row['unit']} ({code})" if code and code not in row["unit"] else row["unit"])


def _part(row: Row, part: str, whole: str, digits: int = 0) -> Cell:
    if row[part] is None and row[whole] == 0:
        return Cell(UNKNOWN, "none mapped")
    if row[part] is None:
        return Cell(UNKNOWN, f"of {number(row[whole], digits)}" if row[whole] else "")
    return Cell(number(row[part], digits), f"of {number(row[whole], digits)}")


def _ground(summary: Summary) -> Column:
    note = "within the image. Blocks and roads also run beyond it, and are not assessed there."
    return Column(
        "Ground not seen", _unseen, "Ground", note if OUTSIDE in summary.unseen_m2 else ""
    )


def _unseen(row: Row) -> Cell:
    if not row["imaged_km2"]:
        return Cell("all")
    share = min(round(row["unseen_km2"] / row["imaged_km2"], 6), 1)
    return Cell(percent(share), f"of{JOIN}{number(row['imaged_km2'], 2)}{JOIN}km²")


def _buildings(summary: Summary) -> Column:
    """Give the headline's own figure for each district, so that the page has only one count."""
    if summary.estimate:
        note = "estimated from a random sample that was checked by eye, with a 95% interval."
        return Column("Collapsed buildings", _estimated, "Buildings", note)
    if summary.headline.unit == BUILDINGS:
        unseen = number(summary.whole_map["unseen_buildings"])
        note = f"footprints that the map shows as collapsed; {unseen} could not be assessed."
        return Column(
            "Collapsed buildings",
            lambda row: _part(row, "collapsed_buildings", "buildings"),
            "Buildings",
            note,
        )
    note = "heaps of rubble. One can be part of a building, or several buildings."
    return Column("Likely collapse sites", _sure_sites, "Sites", note)


def _estimated(row: Row) -> Cell:
    if row.get("estimated_collapsed") is None:
        return Cell("not estimated")
    interval = f"({number(row['estimated_low'])} to {number(row['estimated_high'])})"
    return Cell(number(row["estimated_collapsed"]), interval)


def _sure_sites(row: Row) -> Cell:
    if row["collapses"] is None:
        return Cell(UNKNOWN)
    return Cell(number((row["confirmed_sites"] or 0) + (row["likely_sites"] or 0)))


def _people(summary: Summary) -> Column:
    whole = summary.whole_map
    note = (
        "not casualties. They lived in the severely and moderately damaged blocks, if people are "
        f"spread as the building area is; {number(whole['people_not_assessed'])} more lived in "
        "blocks that were not assessed."
    )
    if lacking := whole["blocks_without_population"]:
        note += f" The population file has no count for {counted(lacking, 'built-up block')}."
    return Column(
        "Residents of damaged blocks",
        lambda row: _part(row, "people_in_damaged_blocks", "people"),
        "Residents",
        note,
    )


def _roads(summary: Summary) -> Column:
    unseen_km = number(summary.whole_map["road_km_not_assessed"], 1)
    note = (
        f"whole sections, between junctions, on which rubble is seen; {unseen_km} km were not "
        "assessed. No road is known to be open."
    )
    return Column(
        "Road with rubble (km)",
        lambda row: _part(row, "road_km_rubble", "road_km", 1),
        "Roads",
        note,
    )


def facilities_at_sites(summary: Summary) -> list[dict[str, Any]]:
    """Return those facilities, each with a `label`, the named and then the nearest first."""
    if summary.facilities is None:
        return []
    found = summary.facilities[summary.facilities.state == AT_SITE]
    kinds = found.kind.fillna("facility").str.replace("_", " ")
    found = found.assign(label=found.name.fillna("unnamed " + kinds), unnamed=found.name.isna())
    return records(found.sort_values(["unnamed", "site_m"], kind="stable"))


def _facilities(summary: Summary) -> Column:
    note = f"within {AT_SITE_M} m of a site, even a possible one."
    if unseen := summary.whole_map["facilities_not_assessed"]:
        note += f" Not assessed: {number(unseen)}."
    if names := [facility["label"] for facility in facilities_at_sites(summary)]:
        note += f" At sites: {_listed(names)}."
    return Column(
        "Facilities at sites",
        lambda row: _part(row, "facilities_at_sites", "facilities"),
        "Facilities",
        note,
    )


def _listed(names: Sequence[str]) -> str:
    more = "; the briefing's later pages name the rest" if len(names) > MOST_NAMED else ""
    return "; ".join(names[:MOST_NAMED]) + more


def _debris(summary: Summary) -> Column:
    about = summary.about
    storeys = f"{about.usual_storeys:g}"
    ground = f"the built area in likely sites, times {storeys} storeys"
    if "footprints" in about.inputs:
        ground = (
            "the area of collapsed footprints, and the built area in likely sites that have none, "
            f"times their own storeys or else {storeys}"
        )
    note = (
        f"{ground}, at {LOW_T_A_M2} t (timber) to {HIGH_T_A_M2} t (concrete) for a m² of floor. "
        "Ground not seen, and damaged buildings that stand, add to it."
    )
    return Column("Debris (tonnes)", _tonnes, "Debris", note)


def _tonnes(row: Row) -> Cell:
    if row["debris_t_low"] is None:
        return Cell(UNKNOWN)
    if not row["debris_t_high"]:
        return Cell("0")
    return Cell(f"{number(row['debris_t_low'])} to{JOIN}{number(row['debris_t_high'])}")
