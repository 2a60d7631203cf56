"""What the terminal and both pages say of a map, in the same words. "" where there is nothing."""

from collections.abc import Mapping
from typing import Any

from geodamage.classes import (
    HOLDS_COLLAPSE,
    MILDER,
    MODERATE,
    NEW,
    NO_LONGER_SEEN,
    NOT_ASSESSED,
    OUTSIDE,
    POSSIBLE,
    RUBBLE_ON_ROAD,
    SEVERE,
    VANISHED,
)
from geodamage.damage.damage_map import About
from geodamage.damage.routes import BASE
from geodamage.damage.totals import SITE_KINDS
from geodamage.notes import short_list
from geodamage.outputs import checking, palette
from geodamage.outputs.rendering import area, counted, number, percent, position
from geodamage.project.summary import Part, Summary, records

INPUTS = {"admin": "Districts", "before": "Earlier image"}  # the others go by their options
DAMAGED = {
    SEVERE: "severely damaged",
    MODERATE: "moderately damaged",
    HOLDS_COLLAPSE: "graded slight but with a collapse or much damage",
}


def sites(summary: Summary) -> str:
    """Count the sites. One can be part of a house or a whole quarter, so they are no buildings."""
    totals = summary.totals
    if not (totals["assessed_km2"] or totals["collapses"]):
        return "The number of collapse sites is unknown, as no block could be assessed."
    kinds = [f"{number(n)} {kind}" for kind in SITE_KINDS if (n := totals[f"{kind}_sites"])]
    found = f"{counted(totals['collapses'], 'collapse site')} found"
    text = f"{found}: {', '.join(kinds)}." if kinds else f"{found}."
    if totals["false_sites"]:
        text += f" An analyst struck out {number(totals['false_sites'])} more as false."
    if len(summary.cleared_sites):
        text += f" Teams have cleared {number(len(summary.cleared_sites))}, which are not listed."
    return text


def buildings(summary: Summary) -> str:
    """Count the footprints in each state."""
    states = [
        f"{number(count)} {state.replace('_', ' ').replace('no collapse', 'with no collapse')}"
        for state, count in summary.states.items()
    ]
    known = counted(len(summary.buildings), "known building")
    return f"Marked on the map, of {known}: {', '.join(states)}." if len(summary.buildings) else ""


def blocks(summary: Summary) -> str:
    """Count the damaged blocks among those that were assessed."""
    totals = summary.totals
    if not (assessed := totals["blocks"] - totals[NOT_ASSESSED]):
        return "No block could be assessed."
    found = [f"{number(totals[name])} {words}" for name, words in DAMAGED.items() if totals[name]]
    listed = ", ".join(found) or "none graded severe or moderate"
    return f"Of {counted(assessed, 'block')} assessed: {listed}."


def roads(summary: Summary) -> str:
    """Say how much of the roads shows rubble, and how many sites that leaves hard to reach."""
    if summary.roads.empty:
        return ""
    segments = summary.roads.final.value_counts().reindex(palette.ROADS, fill_value=0)
    sections = counted(len(summary.roads), "road section")
    text = f"Rubble is seen on {number(segments[RUBBLE_ON_ROAD])} of {sections}"
    if segments[NOT_ASSESSED]:
        text += f", and {number(segments[NOT_ASSESSED])} could not be assessed"
    if len(summary.unreached):
        text += f". No clear road reaches {counted(len(summary.unreached), 'site')}"
    if summary.about.base:
        from_base = number((summary.routes.route_from == BASE).sum())
        text += f". The base is the start of {from_base} of {counted(len(summary.routes), 'route')}"
    return f"{text}."


def way_there(site: Mapping[str, Any]) -> str:
    """Say how to get to a site, which is one of `records`. facts.js says the same."""
    via = f", by way of {site['last_street']}" if site["last_street"] else ""
    walk_m = site["clear_road_m"]
    if site["reached"] is False:
        nearest = "" if walk_m is None else f" The nearest is {number(walk_m)} m away{via}."
        return f"No clear road reaches it.{nearest}"
    if site["route_m"] is None:
        return ""
    start = "the base" if site["route_from"] == BASE else "a way in"
    walk = f"Then {number(walk_m)} m on foot" if walk_m else "It ends at the site's edge"
    why = "" if site["reached"] else ", as no nearer road was mapped and seen"
    return f"{number(site['route_m'])} m from {start} with no rubble seen{via}. {walk}{why}."


def unseen(summary: Summary) -> str:
    """Say how much of the ground within the imagery was not seen, and why."""
    causes = {cause: m2 for cause, m2 in summary.unseen_m2.items() if cause != OUTSIDE}
    whole = summary.whole_map
    if not (causes and whole["imaged_km2"]):
        return ""
    share = percent(min(round(whole["unseen_km2"] / whole["imaged_km2"], 6), 1))
    listed = ", ".join(f"{cause} ({area(m2)})" for cause, m2 in causes.items())
    return (
        f"{share.capitalize()} of the mapped ground was not seen: {listed}. "
        "The collapses there are unknown."
    )


def beyond(summary: Summary) -> str:
    """Say how far the blocks run past the imagery. That is no fault of the view."""
    if not (beyond_m2 := summary.unseen_m2.get(OUTSIDE)):
        return ""
    return f"Blocks also reach outside the image ({area(beyond_m2)}), where nothing is known."


def scenes(summary: Summary) -> str:
    """Count the blocks by the scene that graded them, and say what is in doubt about any."""
    about = summary.about
    graded = summary.blocks[summary.blocks.damage != NOT_ASSESSED]
    counts = graded.fillna({"acquired": "date unknown"}).value_counts(["image", "acquired"])
    parts = [f"{number(n)} from {image} ({day})" for (image, day), n in counts.items()]
    lists = {
        "Blocks by scene": short_list(parts),
        "Grey, and so graded less surely than colour": about.grey,
        "Taken on the day of the earthquake, and perhaps before it": about.same_day,
        "Taken before the earthquake, and so used only for comparison": about.predating,
    }
    return " ".join(f"{heading}: {names}." for heading, names in lists.items() if names)


def changes(summary: Summary) -> str:
    """Say what changed since the folder's last map of other imagery."""
    about = summary.about
    blocks = summary.blocks
    sites = summary.changed_sites
    if about.issue == 1:
        return ""
    found = [
        f"{counted(count, 'block')} {swatch.label.lower()}"
        for name, swatch in palette.CHANGES.items()
        if (count := (blocks.change == name).sum())
    ]
    fates = {NEW: "new", VANISHED: "no longer showing", NO_LONGER_SEEN: "now out of sight"}
    found += [
        f"{counted(count, 'site')} {words}"
        for name, words in fates.items()
        if (count := (sites.change == name).sum())
    ]
    text = f"Since issue {about.issue - 1} ({about.last_issue}): {', '.join(found) or 'no change'}."
    if (blocks.change == MILDER).any() or (sites.change == VANISHED).any():
        text += " Less damage may be only a poorer view, so it is no reason to end a search."
    return text


def how_bad(summary: Summary) -> list[str]:
    """Give the one count and the damaged blocks. The first of the sentences is the headline.

    Where no block is severe that comes first, or a nearly intact town would read as a ruined one.
    """
    totals = summary.totals
    headline = summary.headline
    count = checking.count(headline)
    # The ground that "Where" names is the count's own, unless it has footprints or a sample.
    scope = checking.scope(headline) if headline.checked or headline.footprints else ""
    if not (assessed := totals["blocks"] - totals[NOT_ASSESSED]):
        return list(filter(None, ["No block could be assessed.", count, scope]))
    of_all = f"{counted(assessed, 'block')} assessed"
    moderate = f"{number(totals[MODERATE]) if totals[MODERATE] else 'none'} moderately"
    if totals[SEVERE]:
        blocks = f"Of {of_all}: {number(totals[SEVERE])} severely damaged, {moderate}."
        return list(filter(None, [count, scope, blocks]))
    blocks = f"No block is severely damaged, and {moderate}, of {of_all}."
    return list(filter(None, [blocks, count, scope]))


def place(summary: Summary) -> str:
    """Name the districts that the map is of."""
    return short_list(summary.blocks.district.value_counts().index.tolist())


def where(summary: Summary) -> str:
    """Say what ground the map is of, and where on it most rubble lies."""
    text = area(summary.whole_map["imaged_km2"] * 1e6)
    if districts := place(summary):
        text += f" {'in and around' if summary.blocks.district.isna().any() else 'of'} {districts}"
    if len(summary.areas) > 1:
        text += f" in {len(summary.areas)} separate areas, the most damaged"
    text += f", around {position(*summary.middle)}."
    if summary.worst_parts and (summary.sites.final != POSSIBLE).any():
        text += f" Most rubble lies around {worst_part(summary.worst_parts[0])}."
    return text


def sources(about: About) -> str:
    """Give the credit and terms of every input, and name those that were given none."""
    credits = about.credits | ({"image": about.credit} if about.credit else {})
    found = [
        f"{INPUTS.get(option, option.capitalize())}: "
        + (credits.get(option) or f"{file}, credit and terms not given").rstrip(".")
        for option, file in sorted(about.inputs.items(), key=lambda item: item[0] != "image")
    ]
    model = f"Model: {about.model}, geodamage {about.geodamage}."
    return " ".join(filter(None, [". ".join([*found, model]), about.model_terms]))


def worst_part(part: Part) -> str:
    """Place a part by its first site."""
    (first,) = records(part.sites[:1])
    names = ", ".join(filter(None, [first["street"], first["district"]]))
    site = f"site {first['radio_id']}"
    spot = position(first["latitude"], first["longitude"])
    return f"{names} ({site}, at {spot})" if names else f"{site} (at {spot})"


def of_map(summary: Summary) -> dict[str, str]:
    """Return them all, by topic."""
    topics = sites, blocks, buildings, roads, unseen, beyond, scenes, changes
    lead = checking.of_map(summary.headline, summary.estimate)
    return lead | {topic.__name__: topic(summary) for topic in topics}
