"""`--labels`: colleagues' maps and files of graded blocks or buildings, as labels for the log."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.assess.blocks import unit_of
from geodamage.assess.damage_map import DamageMap
from geodamage.assess.reference import AS_A_WHOLE
from geodamage.classes import NOT_ASSESSED
from geodamage.errors import InputError
from geodamage.labels.images import images_at, no_images
from geodamage.labels.log import CORRECTION, SURVEY, Log, as_labels, label_ids
from geodamage.labels.subjects import BLOCK, BUILDING
from geodamage.layers.references import Wording
from geodamage.layers.roles import Site
from geodamage.layers.vectors import Source, source_name
from geodamage.layers.wording import BUILDING_STATES, POSSIBLE
from geodamage.outputs.contents import has_log, read_history, someone_else
from geodamage.workflows.labelled import checked_grades, settled_blocks

Sources = Source | Sequence[Source] | None


def read_given(sources: Sources, results: DamageMap, site: Site, wording: Wording) -> Log | None:
    """Return the labels in some files, every row of them. One with no id is to be given now."""
    listed = [sources] if isinstance(sources, Source) else list(sources or ())
    logs = [
        _of_a_colleague(Path(source)).to_crs(site.crs)
        if isinstance(source, str | Path) and not wording.column and has_log(Path(source))
        else Log(_rows(source, results, site, wording), no_images(site.crs))
        for source in listed
    ]
    if not logs:
        return None
    given = Log.empty(site.crs)
    for log in logs:
        given = given.with_images(log.images)
    return replace(given, labels=pd.concat([log.labels for log in logs], ignore_index=True))


def _of_a_colleague(path: Path) -> Log:
    """Return a map's whole log. An edit in it that bears no name and time is like a file's row."""
    editor = someone_else(path)
    log = read_history(path, editor).log
    if log.labels.empty:
        raise InputError(f"{path.name}: holds no label. Fill `verified` in QGIS and save.")
    unsigned = (log.labels.author == editor.name) & (log.labels["copy"] == editor.copy)
    return replace(log, labels=log.labels.assign(label_id=log.labels.label_id.mask(unsigned)))


def _rows(source: Source, results: DamageMap, site: Site, wording: Wording) -> gpd.GeoDataFrame:
    """Return a label for each row, and one for each block that graded buildings settle."""
    name, blocks = source_name(source), results.blocks
    grades = checked_grades(source, "--labels", site, blocks, wording, everywhere=True)
    of_one_building = grades.meaning.isin(BUILDING_STATES) & ~grades.whole
    # `not_assessed` fits a block and a building alike, so the rest of the file decides.
    of_one_building |= (grades.meaning == NOT_ASSESSED) & of_one_building.any()
    surveyed = of_one_building | (grades.meaning == POSSIBLE)
    dates = pd.Series(map(_time, grades.time.fillna("")), grades.index, "datetime64[us, UTC]")
    # Unless every row has an author and a time, none is taken for a correction of another.
    signed = dates.notna().all() and grades.author.notna().all()
    rows = grades.assign(
        subject=pd.Series(BLOCK.name, grades.index).mask(of_one_building, BUILDING.name),
        purpose=pd.Series(CORRECTION, grades.index).mask(surveyed, SURVEY),
        verified=grades.meaning.where(surveyed, grades.meaning.replace(AS_A_WHOLE)),
        date=dates,
        time=dates if signed else pd.Series(index=dates.index, dtype=dates.dtype),
    )
    if (grades.meaning != NOT_ASSESSED).any():
        totals = _totals(settled_blocks(name, grades, site, blocks), rows)
        rows = pd.concat([rows, totals], ignore_index=True)

    block = unit_of(rows.geometry.to_numpy(), blocks.geometry.to_numpy())
    at = blocks.reset_index(drop=True).reindex(block).set_axis(rows.index)
    at = at.where(rows.subject == BLOCK.name)
    points_at_it = rows.whole.eq(False) & at.block_id.notna()
    nameless = name if isinstance(source, gpd.GeoDataFrame) else someone_else(Path(source)).name
    labels = as_labels(
        rows.assign(
            geometry=rows.geometry.mask(points_at_it, at.geometry),
            feature_id=at.block_id,
            mapped=at.damage,
            author=rows.author.fillna(nameless),
            source=name,
            **images_at(rows.date, results.about),
        )
    )
    return labels.assign(label_id=label_ids(labels).where(labels.time.notna()))


def _totals(settled: gpd.GeoDataFrame, rows: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the blocks that were graded by their buildings, each as old as its oldest row."""
    counted = settled[settled.graded_buildings.notna()].reset_index(drop=True)
    block = unit_of(rows.geometry.to_numpy(), counted.geometry.to_numpy())
    return counted.assign(
        subject=BLOCK.name,
        purpose=CORRECTION,
        verified=counted.reference,
        date=rows.date.groupby(block).min().reindex(counted.index),
    )


def _time(typed: str) -> datetime | None:
    """Read an ISO time, which is local unless it names a zone. 01/02/23 could be two days."""
    try:
        return datetime.fromisoformat(typed.strip()).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        return None
