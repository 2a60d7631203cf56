"""`report` and `evaluate`: new outputs from a finished map, with no pass over the image."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import shapely

from geodamage.classes import WINDOW_M
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.scenes import check_dates
from geodamage.labels.importing import Sources, read_given
from geodamage.labels.reference import compare_with_reference, read_reference
from geodamage.options import Dates, Export, check_choices, listed, tile_url
from geodamage.project.contents import read_results
from geodamage.project.folder import OutputFolder, locked
from geodamage.project.geopackage import read_about
from geodamage.vectors.reading import Source, source_name
from geodamage.vectors.region import Region
from geodamage.vectors.vocabulary import Vocabulary
from geodamage.workflows.kept import run_imagery
from geodamage.workflows.publishing import publish


@contextmanager
def reopened(path: str | Path) -> Iterator[tuple[OutputFolder, DamageMap]]:
    """Hold an output folder, named by itself or by its GeoPackage, and read its results."""
    named = OutputFolder.named_by(path)
    read_about(named.geopackage)  # before locking makes anything in a wrong folder
    with locked(named.path) as folder:
        yield folder, read_results(folder.geopackage)


def region_of(
    damage_map: DamageMap, assume_crs: str | None, allow_ballpark: bool = False
) -> Region:
    """Return where a finished map is, for reading layers onto it."""
    bounds = damage_map.tiles.bounds
    # A box for each window, as joining a city's tiles takes seconds.
    windows = bounds.groupby([bounds.minx // WINDOW_M, bounds.miny // WINDOW_M])
    spans = windows.agg({"minx": "min", "miny": "min", "maxx": "max", "maxy": "max"})
    ground = shapely.union_all(shapely.box(*spans.to_numpy().T))
    return Region(damage_map.blocks.crs.to_wkt(), ground, assume_crs, allow_ballpark)


def report(
    folder: str | Path,
    export: Sequence[Export] = (),
    acquired: Dates = None,
    credit: str | None = None,
    labels: Sources = None,
    label_column: str | None = None,
    words: Mapping[str, str] | None = None,
    assume_crs: str | None = None,
    allow_ballpark: bool = False,
    title: str | None = None,
    basemap: str | None = None,
) -> DamageMap:
    """Rebuild every output with the analyst's corrections. Nothing is learned.

    Args:
        folder: A map's output folder.
        export: Kinds of file for field teams, beside those that the folder has.
        acquired: When the image was taken, or a date for each image.
        credit: Whose image it is.
        labels: A file or table of labels or answers, or a list of them. They join the map's log.
        label_column: The column that holds the grades, if it is not found.
        words: Your own words for grades, each with its meaning.
        assume_crs: The CRS of a layer that states none.
        allow_ballpark: Use a layer whose datum PROJ cannot shift.
        title: The event and place, to head every output.
        basemap: The URL of map tiles to offer in the web map. "" takes it out.

    Example::

        result = report("town", labels="answers.csv", export=["gpx"])
        print(result.estimate.collapsed_buildings, result.estimate.interval_95)
    """
    check_choices("export", export, Export)
    with reopened(folder) as (output, results):
        about = results.about
        vocabulary = Vocabulary(label_column, words or {})
        region = region_of(results, assume_crs, allow_ballpark)
        given = read_given(labels, results, region, vocabulary, output.geopackages)
        dates = listed(acquired)
        check_dates(dates, about.images, about.event_date)
        about = replace(about, dates=dates or about.dates, credit=credit or about.credit)
        about = replace(about, title=title or about.title, basemap=tile_url(basemap))
        imagery = run_imagery(output, about)
        return publish(output, replace(results, about=about), export, imagery, given)


def evaluate(
    folder: str | Path,
    reference: Source,
    label_column: str | None = None,
    words: Mapping[str, str] | None = None,
    assume_crs: str | None = None,
    allow_ballpark: bool = False,
) -> DamageMap:
    """Compare the model's classes with a reference, and add the result to every output.

    Args:
        folder: A map's output folder. It gains `accuracy.json`.
        reference: A file or GeoDataFrame of graded blocks, buildings or points.
        label_column: The column that holds the grades, if it is not found.
        words: Your own words for grades, each with its meaning.
        assume_crs: The CRS of a layer that states none.
        allow_ballpark: Use a layer whose datum PROJ cannot shift.

    Example::

        result = evaluate("town", "saha.csv", words={"ağır": "severe", "az": "slight"})
        print(pd.crosstab(result.reference.reference, result.reference.mapped))
    """
    with reopened(folder) as (output, damage_map):
        about = damage_map.about
        blocks = damage_map.blocks
        vocabulary = Vocabulary(label_column, words or {})
        region = region_of(damage_map, assume_crs, allow_ballpark)
        graded = read_reference(reference, "--reference", region, blocks, vocabulary)
        about = replace(about, inputs=about.inputs | {"reference": source_name(reference)})
        compared = replace(
            damage_map,
            about=about,
            reference=compare_with_reference(graded, blocks, about.learned_blocks),
        )
        return publish(output, compared, (), run_imagery(output, about))
