"""All that a pack says, so that its sheet and its page cannot differ."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pandas as pd

from geodamage.classes import MERGED, NO_LONGER_SEEN, NOT_MAPPED, VANISHED, WITHDRAWN
from geodamage.damage.damage_map import PRIVATE
from geodamage.damage.routes import REACH_RULE
from geodamage.damage.site_list import RANK_RULE
from geodamage.damage.totals import SITE_KINDS
from geodamage.labels.report_layer import REPORT_COLUMNS
from geodamage.outputs.rendering import area, counted, number, percent, position
from geodamage.outputs.sentences import way_there
from geodamage.outputs.wall_map.margins import FOOTNOTE
from geodamage.project.packs import Pack
from geodamage.project.summary import Summary, records

HOW_TO_REPORT = (
    "Report back by a site's id, with confirmed or false, and assigned, searching or cleared. For "
    "anything else, give its position. Positions are latitude and longitude in WGS 84."
)
PICTURES = "In a picture, north is up, the site is outlined, and a blue line is its route."
FATES = {
    VANISHED: "The new image does not show it as a collapse. That does not mean it was searched.",
    NO_LONGER_SEEN: "The new image does not see this ground. It may still be a collapse.",
    WITHDRAWN: "The model or the analyst no longer marks it.",
    NOT_MAPPED: "It lies outside today's map. It may still be a collapse.",
}


class Entry(NamedTuple):
    """A site or a report."""

    name: str
    kind: str
    position: str
    lines: list[str]
    site_id: str = ""


class PackWords(NamedTuple):
    """In the order of the pack."""

    title: str
    subtitle: str
    notice: str
    personal: str  # "" without field reports
    summary: list[str]
    reports: list[Entry]
    gone: list[Entry]
    pictured: list[Entry]
    listed: list[Entry]
    rules: list[str]

    def texts(self) -> set[str]:
        """Return all that can hold the user's own words."""
        entries = [*self.reports, *self.gone, *self.pictured, *self.listed]
        lines = {text for entry in entries for text in (entry.name, *entry.lines)}
        return {self.title, self.subtitle, *lines}


def pack_words(pack: Pack, summary: Summary) -> PackWords:
    """Put a pack into words."""
    about = summary.about
    made = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    radio_ids = dict(zip(pack.sites.site_id, pack.sites.radio_id, strict=True))
    rows = enumerate(records(pack.reports), 1)
    reports = [_report(f"R{count}", row, radio_ids) for count, row in rows]
    reports_of: dict[str, list[str]] = defaultdict(list)
    for report in reports:
        reports_of[report.site_id].append(report.name)
    notes = pack.notes.to_dict("index")
    sites = [
        _site(site, reports_of[site["site_id"]], _cells(notes[row]))
        for row, site in zip(pack.listed.index, records(pack.listed), strict=True)
    ]
    return PackWords(
        title=pack.title,
        subtitle=f"Made {made} · {about.provenance} · {about.heading}",
        notice=about.notice,
        personal=PRIVATE if reports else "",
        summary=_summary(pack),
        reports=reports,
        gone=list(map(_gone, records(pack.gone))),
        pictured=sites[: len(pack.pictured)],
        listed=sites[len(pack.pictured) :],
        rules=[HOW_TO_REPORT, PICTURES, RANK_RULE, *([REACH_RULE] if len(summary.roads) else [])],
    )


def map_caption(sheet: int, unnamed: int) -> str:
    """Say which of a pack's maps this is."""
    what = f"Map {sheet} enlarges square {sheet} of the first map." if sheet > 1 else ""
    crowded = f" There is no room for the ids of {number(unnamed)}." if unnamed else ""
    return f"{what} Only this pack's sites have a dot.{crowded} {FOOTNOTE}".strip()


def _summary(pack: Pack) -> list[str]:
    sites = pack.sites
    counts = sites.final.value_counts()
    kinds = ", ".join(f"{number(counts[kind])} {kind}" for kind in SITE_KINDS if kind in counts)
    cut_off = int(sites.reached.eq(False).sum())
    unpictured = len(pack.listed) - len(pack.pictured)
    unlisted = len(sites) - len(pack.listed)
    sentences = [
        f"{counted(len(sites), 'open site')}: {kinds}." if kinds else "No open site is known here.",
        cut_off and f"No clear road reaches {number(cut_off)} of them.",
        pack.cleared and f"Teams have cleared {number(pack.cleared)} more.",
        unpictured and f"{number(unpictured)} are listed without a picture.",
        unlisted and f"The last {number(unlisted)} are only in the GPX: ask for smaller sectors.",
        pack.unseen_share
        and f"Of its ground, {percent(pack.unseen_share)} was not seen or not mapped, and the "
        "collapses there are unknown.",
        "A building that is not marked may have collapsed too.",
    ]
    return [sentence for sentence in sentences if isinstance(sentence, str)]


def _site(site: dict[str, Any], reports: list[str], notes: str) -> Entry:
    buildings = site["buildings"] and counted(site["buildings"], "collapsed building")
    lines = [
        f"Field reports: {', '.join(reports)}." if reports else "",
        _joined(area(site["area_m2"]), buildings, site["street"] and f"near {site['street']}")
        + ".",
        way_there(site) or "No route is known.",
        notes,
        site["review_reason"] and f"To check: {site['review_reason']}.",
        site["worksite_id"] and f"Site {site['site_id']}.",
    ]
    kind = _joined(site["final"], site["change"], site["status"])
    return Entry(site["radio_id"], kind, _position(site), [*filter(None, lines)], site["site_id"])


def _gone(site: dict[str, Any]) -> Entry:
    if site["change"] == MERGED:
        closed = "" if site["now_open"] else " That is closed: ask if this part was searched."
        fate = f"It is now part of {site['now_radio_id']}.{closed}"
    else:
        fate = FATES[site["change"]]
    return Entry(site["radio_id"], "", _position(site), [fate])


def _report(name: str, row: dict[str, Any], radio_ids: Mapping[str, str]) -> Entry:
    site_id = row["now_site_id"] or ""
    kind = f"at {radio_ids[site_id]}" if site_id in radio_ids else "at no open site"
    own = {column: cell for column, cell in row.items() if column not in REPORT_COLUMNS}
    return Entry(name, kind, _position(row), [_cells(own)], site_id)


def _cells(row: Mapping[str, Any]) -> str:
    """Write out the filled cells of the user's own columns."""
    return "; ".join(f"{column}: {cell}" for column, cell in row.items() if pd.notna(cell))


def _position(place: dict[str, Any]) -> str:
    return position(place["latitude"], place["longitude"])


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))
