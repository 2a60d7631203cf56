"""`report` and `evaluate`: new outputs from a finished map, with no pass over the image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import geopandas as gpd
import shapely

from geodamage.classes import WINDOW_M
from geodamage.damage.damage_map import About, DamageMap
from geodamage.damage.debris import check_storeys
from geodamage.damage.routes import check_base
from geodamage.damage.scenes import check_dates, dated, predate
from geodamage.errors import InputError
from geodamage.labels.importing import Sources
from geodamage.labels.reference import compare_with_reference, read_reference
from geodamage.options import Dates, Export, Position, Revisable, check_choices, listed, tile_url
from geodamage.project.folder import Project
from geodamage.project.inputs import Memory, check_not_merged
from geodamage.vectors.facilities import read_facilities
from geodamage.vectors.population import read_population
from geodamage.vectors.reading import Source, source_name
from geodamage.vectors.region import Region
from geodamage.vectors.sectors import read_sectors
from geodamage.vectors.vocabulary import Vocabulary
from geodamage.workflows.imprint import read_imprint
from geodamage.workflows.publishing import publish

EXTENT = {"minx": "min", "miny": "min", "maxx": "max", "maxy": "max"}
READERS = {"sectors": read_sectors, "population": read_population, "facilities": read_facilities}


def region_of(
    damage_map: DamageMap, assume_crs: str | None, allow_ballpark: bool = False
) -> Region:
    """Return where a finished map is, for reading layers onto it."""
    bounds = damage_map.tiles.bounds
    # A box for each window, as joining a city's tiles takes seconds.
    windows = bounds.groupby([bounds.minx // WINDOW_M, bounds.miny // WINDOW_M])
    spans = windows.agg(EXTENT)
    # And one for each column of such boxes, as a province has a great many.
    above = spans.shift()
    goes_on = (spans.minx == above.minx) & (spans.maxx == above.maxx) & (spans.miny == above.maxy)
    strips = spans.groupby((~goes_on).cumsum()).agg(EXTENT)
    ground = shapely.union_all(shapely.box(*strips.to_numpy().T))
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
    sectors: Source | None = None,
    base: Position = None,
    population: Source | None = None,
    facilities: Source | None = None,
    storeys: float | None = None,
    organisation: str | None = None,
    contact: str | None = None,
    logo: str | Path | None = None,
    credits: Mapping[str, str] | None = None,
    forget: Sequence[Revisable] = (),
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
        sectors: Areas that divide the work, in place of any that the folder has.
        base: The latitude and longitude at which routes start.
        population: A raster or polygons of residents.
        facilities: Hospitals, schools and the like.
        storeys: Of a usual building, for the debris, where footprints do not say.
        organisation: Who publishes the map.
        contact: Where its readers can ask.
        logo: The organisation's, as a PNG or JPEG file.
        credits: The credit and terms of each input, by its option's name.
        forget: Names from "sectors" to "credits", to drop the folder's. Worksite ids stay.

    Example::

        result = report("town", labels="answers.csv", export=["gpx"])
        print(result.estimate.collapsed_buildings, result.estimate.interval_95)
    """
    check_choices("export", export, Export)
    check_choices("forget", forget, Revisable)
    check_storeys(storeys)
    forgotten = listed(forget)
    layers = {"sectors": sectors, "population": population, "facilities": facilities}
    facts = {"base": base, "storeys": storeys, "organisation": organisation, "contact": contact}
    with Project.open(folder) as (project, results):
        about = results.about
        region = region_of(results, assume_crs, allow_ballpark)
        if acquired or credit:
            check_not_merged(about, project.path, "Give --acquired and --credit to another folder")
        check_base(base, region, results.roads is not None)
        given = project.read_labels(labels, results, region, Vocabulary(label_column, words or {}))
        results = replace(
            results,
            about=replace(about, title=title or about.title, **_changed(facts, forgotten)),
            scenes=_redated(results, listed(acquired), credit),
        )
        memory = project.memory(about)
        tiles = memory.basemap if basemap is None else tile_url(basemap)
        for name, source in _changed(layers, forgotten).items():
            results = with_layer(results, name, source, region)
            memory = memory.with_options({name: _if_rereadable(source, region, memory)})
        imprint = read_imprint(logo, credits or {}, results.about.inputs, about, forgotten)
        results = replace(results, about=replace(results.about, **vars(imprint)))
        project.remember(about, replace(memory, basemap=tiles))
        return publish(project, results, None, given, export)


def _changed(options: Mapping[str, Any], forget: Sequence[str]) -> dict[str, Any]:
    """Return the options that were given, and with None those that are to be forgotten."""
    return {name: value for name, value in options.items() if value is not None or name in forget}


def _if_rereadable(source: Source | None, region: Region, memory: Memory) -> Source | None:
    """Return a file if the map's own options would read it alike. Else the map's copy serves."""
    same_crs = region.assume_crs in (None, memory.options.get("assume_crs"))
    same_datum = memory.options.get("allow_ballpark") or not region.allow_ballpark
    return source if same_crs and same_datum else None


def with_layer(results: DamageMap, name: str, source: Source | None, region: Region) -> DamageMap:
    """Put another layer, or none, in the place of a map's own."""
    inputs = {option: file for option, file in results.about.inputs.items() if option != name}
    layer: Any = None
    if source is not None:
        inputs[name] = source_name(source)
        layer = READERS[name](source, region)
    return replace(results, about=_given_since(results.about, name, inputs), **{name: layer})


def _given_since(about: About, name: str, inputs: dict[str, str]) -> About:
    return replace(about, inputs=inputs, own_layers=sorted({*about.own_layers, name}))


def _redated(results: DamageMap, dates: Sequence[str], credit: str | None) -> gpd.GeoDataFrame:
    """Date the scenes. A date that comes only after they have graded must allow that."""
    about = results.about
    check_dates(dates, about.images, about.event_date)
    scenes = dated(results.scenes, dates, credit)
    if len(early := scenes[predate(scenes, about.event_date)]):
        raise InputError(
            f"{early.image.iloc[0]}: taken {early.acquired.iloc[0]}, before the earthquake, so it "
            "may not grade. Run map with --acquired for each image, or without this one."
        )
    return scenes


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
    with Project.open(folder) as (project, results):
        about = results.about
        region = region_of(results, assume_crs, allow_ballpark)
        vocabulary = Vocabulary(label_column, words or {})
        graded = read_reference(reference, "--reference", region, results.blocks, vocabulary)
        inputs = about.inputs | {"reference": source_name(reference)}
        results = replace(
            results,
            about=_given_since(about, "reference", inputs),
            reference=compare_with_reference(graded, results.blocks, about.learned_blocks),
        )
        shown = publish(project, results, None)

        memory = project.memory(about)
        file = _if_rereadable(reference, region, memory)
        given = {"reference": file, "label_column": label_column, "words": words}
        project.remember(about, memory.with_options(given))
        return shown
