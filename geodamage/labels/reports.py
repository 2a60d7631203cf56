"""Reading field reports: what each row of a `--labels` file is about, and what it says.

No row is dropped for its place or its words, as it may tell of someone who is trapped.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.classes import (
    CONFIRMED,
    FALSE,
    GRADES,
    NO_BUILDINGS,
    NO_RUBBLE_SEEN,
    POSSIBLY_COLLAPSED,
    RUBBLE_ON_ROAD,
    STANDING,
    STATUSES,
)
from geodamage.damage.damage_map import DamageMap
from geodamage.errors import InputError
from geodamage.labels.listing import NEAR_M
from geodamage.labels.log import REOPENED, SITE_REACH_M, digest
from geodamage.labels.reference import grades_houses
from geodamage.labels.subjects import BLOCK, BUILDING, ROAD, SITE
from geodamage.labels.town_ids import as_id, named_sites
from geodamage.notes import note, short_list
from geodamage.vectors.attributes import storable
from geodamage.vectors.reading import Source, find_column, placed, read_layer, source_name
from geodamage.vectors.references import (
    LAYER_NAMES,
    MODELS_FIELD,
    NoLabelsError,
    authors_and_times,
    find_labels,
    grades_of,
    one_line,
    point_positions,
)
from geodamage.vectors.region import LINE, POINT, POLYGON, Region, Role
from geodamage.vectors.spreadsheets import (
    BLOCK_ID,
    NORTH,
    PLACE,
    SUFFIXES,
    read_table,
    row_positions,
)
from geodamage.vectors.tags import DESTROYED_KEY
from geodamage.vectors.vocabulary import DESTROYED, INTACT, Vocabulary, fold, meanings

SITE_ID = "site[ _]?id"
WORKSITE_ID = "worksite([ _]?id)?"
STATUS = "status"
ROAD_REACH_M = 15  # a team stands beside a blocked road, and a phone's position is metres off

# The words that no survey has, each with what it is said of.
SUBJECT_OF = {
    CONFIRMED: SITE.name,
    FALSE: SITE.name,
    RUBBLE_ON_ROAD: ROAD.name,
    NO_RUBBLE_SEEN: ROAD.name,
    POSSIBLY_COLLAPSED: BUILDING.name,
}
WORK_WORDS = (*STATUSES, REOPENED)
FIELD_WORDS = {fold(word): word for word in (*SUBJECT_OF, *WORK_WORDS)} | {
    "blocked": RUBBLE_ON_ROAD
}
Given: TypeAlias = Source | pd.DataFrame
OF_A_SITE = {DESTROYED: CONFIRMED, INTACT: FALSE, NO_BUILDINGS: FALSE}


def read_reports(
    source: Given,
    results: DamageMap,
    register: gpd.GeoDataFrame,
    region: Region,
    vocabulary: Vocabulary,
) -> gpd.GeoDataFrame:
    """Return a file's rows by their numbers, each with the shape that it speaks of.

    Beside the log's columns, each has its `author` and `time` as typed. A `graded` one gives a
    block class or a survey's grade, and is `whole` if that is of its own area.

    Args:
        source: A spreadsheet, a vector file, or a table with or without shapes.
        results: The map that it is for.
        register: Every site that the map has ever shown.
        region: Where the map is.
        vocabulary: How to read the source's words.
    """
    name = given_name(source)
    near = replace(region, area=region.area.envelope.buffer(NEAR_M))
    table, rows = _read_table_and_places(source, near)
    field_words, vocabulary = _split_vocabulary(vocabulary)
    # In a layer of buildings or one of our exports, most rows are only the map itself.
    is_map = (rows.area > 0) | bool(find_column(table, MODELS_FIELD))
    words, status = _words_and_status(name, table, field_words, vocabulary, is_map.all())
    is_class = _meant(words, meanings(vocabulary.words, of_blocks=True)).isin(BLOCK.choices)
    rows = _with_named_features(name, table, rows, is_class, results.blocks, register)
    if not rows.intersects(near.area).any():
        raise InputError(
            f"{name}: no row names a site or block of this map, or lies near it. Check the "
            "folder and the ids. Are longitude and latitude swapped?"
        )

    rows = _with_meanings(name, rows, words, field_words, vocabulary)
    rows = rows.assign(status=status.where(status.isin(WORK_WORDS)), **authors_and_times(table))
    unknown = pd.concat(
        [words[rows.meaning.isna()].dropna(), one_line(table, STATUS)[status == ""]]
    )
    rows["unknown"] = rows.index.isin(unknown.index)
    _note_unknown(name, unknown)
    rows = _without_unclear_classes(name, rows, words, results.blocks)
    rows = _with_nearest_road(_with_nearest_site(rows, register), results.roads)
    rows = rows.assign(source=name, row=rows.index, fields=_fields(table))
    rows = rows[~is_map | words.notna() | status.notna()]
    return rows.assign(report_id=_report_ids(rows))


def given_name(source: Given) -> str:
    """Name a file without its folders, or a table."""
    return "DataFrame" if type(source) is pd.DataFrame else source_name(source)


def _read_table_and_places(source: Given, near: Region) -> tuple[pd.DataFrame, gpd.GeoDataFrame]:
    """Return the rows' own columns, and their shapes with a point's `longitude` and `latitude`."""
    is_table = isinstance(source, pd.DataFrame)
    if isinstance(source, gpd.GeoDataFrame) or not (
        is_table or Path(source).suffix.lower() in SUFFIXES
    ):
        role = Role("--labels", (POLYGON, POINT), LAYER_NAMES, whole=True, in_words=True)
        layer = read_layer(source, role, near)
        # A point far off, or with its coordinates swapped, may have no place in the region's CRS.
        as_given = source if isinstance(source, gpd.GeoDataFrame) else layer
        places = layer[["geometry"]].join(point_positions(as_given.geometry, near))
        table = pd.DataFrame(layer.drop(columns="geometry"))
        return table.set_axis(table.index + 1), places.set_axis(table.index + 1)

    path = Path(given_name(source))
    table = _as_text(source)
    shapes = _own_shapes(path, table, near.assume_crs)
    if len(shapes):
        near.check_datum(path.name, shapes.crs)
    places = point_positions(shapes, near).set_axis(shapes.index)
    valid = shapely.make_valid(placed(shapes, near))
    return table, gpd.GeoDataFrame(places, geometry=valid, crs=near.crs).reindex(table.index)


def _as_text(source: Given) -> pd.DataFrame:
    """Return the cells of a spreadsheet or a plain table, by the numbers of their rows."""
    if isinstance(source, pd.DataFrame):
        return source.rename(columns=str).astype("str").set_axis(range(1, len(source) + 1))
    path = Path(source)
    table = read_table(path, "|".join([SITE_ID, WORKSITE_ID, BLOCK_ID, *NORTH]))
    if table is None and (table := read_table(path, PLACE)) is None:
        raise InputError(
            f"{path.name}: no header found. Name a column site_id, worksite_id or block_id, or "
            "two longitude and latitude, and add one for the label or status."
        )
    if table.empty:
        raise InputError(f"{path.name}: has no rows under its header. Fill some in.")
    return table


def _own_shapes(path: Path, table: pd.DataFrame, assume_crs: str | None) -> gpd.GeoSeries:
    """Beside ids, a column such as `location` may hold only words: "2nd floor"."""
    try:
        shapes = row_positions(path, table, assume_crs)
    except InputError:
        if find_column(table, *NORTH) or not find_column(table, SITE_ID, WORKSITE_ID, BLOCK_ID):
            raise
        shapes = None
    return gpd.GeoSeries([], crs=4326) if shapes is None else shapes


def _split_vocabulary(vocabulary: Vocabulary) -> tuple[dict[str, str], Vocabulary]:
    """Return the folded words of the field, the user's own included, and those of surveys."""
    given = vocabulary.words
    own = {fold(word): FIELD_WORDS.get(fold(meaning)) for word, meaning in given.items()}
    of_field = {word: meaning for word, meaning in (FIELD_WORDS | own).items() if meaning}
    of_surveys = {word: meaning for word, meaning in given.items() if not own[fold(word)]}
    if STANDING not in own:
        of_surveys[STANDING] = INTACT
    return of_field, replace(vocabulary, words=of_surveys)


def _words_and_status(
    name: str,
    table: pd.DataFrame,
    field_words: dict[str, str],
    vocabulary: Vocabulary,
    needs_words: bool,
) -> tuple[pd.Series, pd.Series]:
    """Return each row's label as typed, and its status, which is "" if that word is not known.

    Teams mix up the two columns, so a known word counts in either.
    """
    in_status = one_line(table, STATUS)
    status = _meant(in_status, field_words)
    is_label = status.isin(SUBJECT_OF) | _meant(in_status, meanings(vocabulary.words)).notna()
    try:
        words = _typed_words(name, table, field_words, vocabulary).reindex(table.index)
    except NoLabelsError:
        says_something = (status.notna() | is_label).any()
        if vocabulary.column or (needs_words and not says_something):
            raise
        if not says_something:
            note(
                name,
                "no label or status was found, so its rows are only shown. If a column holds "
                "them, give --label-column.",
            )
        words = pd.Series(index=table.index, dtype="str")

    in_label = _meant(words, field_words)
    is_status = in_label.isin(WORK_WORDS)
    status = status.where(status.isin(WORK_WORDS)).fillna(in_label.where(is_status))
    if status.notna().any() or words.isna().any():  # else it is a survey's own, as "approved"
        status = status.mask(status.isna() & in_status.notna() & ~is_label, "")
    return words.mask(is_status).fillna(in_status.where(is_label)), status


def _typed_words(
    name: str, table: pd.DataFrame, field_words: dict[str, str], vocabulary: Vocabulary
) -> pd.Series:
    """Find the labels as in any survey, or else in the one column that has words of the field."""
    layer = gpd.GeoDataFrame(table.assign(geometry=None))
    known = meanings(vocabulary.words) | field_words
    may_choose = not (vocabulary.column or find_column(table, MODELS_FIELD, "verified"))
    # Volunteers miss collapses, so a building they did not mark must never outrank the model.
    try:
        words = find_labels(name, layer, vocabulary, unmarked_stand=False)
    except NoLabelsError:
        texts = table.select_dtypes("str")
        fitting = [
            column for column in texts if _meant(texts[column], field_words).isin(SUBJECT_OF).any()
        ]
        if not may_choose or len(fitting) != 1:
            raise
        return table[fitting[0]]
    # A survey grades in `damage`. A team may describe it there, and grade in `label`.
    labels = one_line(table, "label")
    if may_choose and _meant(words, known).isna().all() and _meant(labels, known).notna().any():
        return labels
    return words


def _meant(words: pd.Series, known: dict[str, str]) -> pd.Series:
    return words.map({word: known.get(fold(word)) for word in words.dropna().unique()}).astype(
        "str"
    )


def _with_named_features(
    name: str,
    table: pd.DataFrame,
    rows: gpd.GeoDataFrame,
    is_class: pd.Series,
    blocks: gpd.GeoDataFrame,
    register: gpd.GeoDataFrame,
) -> gpd.GeoDataFrame:
    """Give each row that names a site or a block its outline, and say `by` which it is placed."""
    # An outline, or a row of our export of buildings, is about less than the site that it names.
    of_buildings = bool(find_column(table, "state") and find_column(table, MODELS_FIELD))
    ids = pd.DataFrame({key: one_line(table, key) for key in (SITE_ID, WORKSITE_ID, BLOCK_ID)})
    ids = ids[~(rows.area > 0) & (not of_buildings)].reindex(table.index).apply(as_id)

    site_id, unclear = _sites_by_id(name, ids, rows.geometry, register)
    names_a_site = ids[[SITE_ID, WORKSITE_ID]].notna().any(axis=1)
    block_ids = dict(zip(as_id(blocks.block_id), blocks.block_id, strict=True))
    block_id = ids[BLOCK_ID].map(block_ids).astype("str")
    block_id = block_id.mask(names_a_site)

    found = site_id.fillna(block_id).notna()
    wrong = ids.bfill(axis=1)[SITE_ID][~found & ~unclear].dropna()
    if len(wrong) and (found.any() or rows.geometry.isna().any()):  # else they are another's ids
        listed = short_list([f"{text!r} in row {row}" for row, text in wrong.items()])
        note(name, f"this map has no such site or block: {listed}. Correct it, and run again.")

    block_id = block_id.where(is_class | rows.geometry.isna())  # one house is not its block
    by = pd.Series(index=rows.index, dtype="str")
    by = by.mask(block_id.notna(), BLOCK.name).mask(site_id.notna(), SITE.name)
    rows = rows.assign(by=by, site_id=site_id)
    rows = _with_outlines(rows, site_id, register.set_index("site_id"))
    return _with_outlines(rows, block_id, blocks.set_index("block_id"))


def _sites_by_id(
    name: str, ids: pd.DataFrame, places: gpd.GeoSeries, register: gpd.GeoDataFrame
) -> tuple[pd.Series, pd.Series]:
    """Return the site that each row names, and whether its id is that of several."""
    meant = [named_sites(ids[key], places, register) for key in (SITE_ID, WORKSITE_ID)]
    sure = pd.concat([sites[~sites.index.duplicated(keep=False)] for sites in meant])
    site_id = sure[~sure.index.duplicated()].reindex(ids.index)
    unclear = site_id.isna() & ids.index.isin(pd.concat(meant).index)
    if unclear.any():
        typed = ids.bfill(axis=1)[SITE_ID][unclear]
        listed = short_list([f"{text!r} in row {row}" for row, text in typed.items()])
        example = pd.concat(meant)[typed.index[:1]].iloc[-1]
        town = example.partition("/")[0] if "/" in example else "TOWN"
        note(
            name,
            f"several towns have this id, so it names no site: {listed}. Write its town in front, "
            f"as {town}/{typed.iloc[0]}, or give its position, and run again.",
        )
    return site_id, unclear


def _with_outlines(
    rows: gpd.GeoDataFrame, keys: pd.Series, features: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Give the rows that have a key the shape of the feature with that index."""
    keys = keys.dropna()
    shapes = rows.geometry.copy()
    shapes[keys.index] = features.geometry[keys].to_numpy()
    return rows.set_geometry(shapes)


def _with_meanings(
    name: str,
    rows: gpd.GeoDataFrame,
    words: pd.Series,
    field_words: dict[str, str],
    vocabulary: Vocabulary,
) -> gpd.GeoDataFrame:
    """Add each word's `meaning`, and its `subject` unless it is `graded`."""
    of_field = _meant(words, field_words)
    of_survey = _meant(words, meanings(vocabulary.words)).mask(of_field.notna())
    is_tag = bool(find_column(words.to_frame(), DESTROYED_KEY))  # any word is then a grade
    known = of_survey.notna() | (words.notna() & is_tag)
    has_place = rows.geometry.notna() | rows.latitude.notna()
    is_line = shapely.get_dimensions(rows.geometry.to_numpy()) == LINE
    graded = known & has_place & ~is_line & (rows.by != SITE.name)
    grades = pd.concat(
        grades_of(name, words[some], rows.geometry[some], vocabulary, by_id)
        for by_id in (True, False)
        for some in [graded & (rows.by.notna() == by_id)]
    )
    meaning = grades.meaning.reindex(rows.index).astype("str").fillna(of_field).fillna(of_survey)
    of_a_site = rows.by == SITE.name
    return rows.assign(
        graded=graded,
        **grades[["whole", "unclear"]].reindex(rows.index, fill_value=False).astype(bool),
        meaning=meaning.mask(of_a_site, meaning.replace(OF_A_SITE)),
        subject=rows.by.fillna(of_field.map(SUBJECT_OF).astype("str")),
    )


def _without_unclear_classes(
    name: str, rows: gpd.GeoDataFrame, words: pd.Series, blocks: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Take a block's class for an unknown word wherever it may have been said of one house."""
    classes = rows.graded & rows.by.isna() & rows.meaning.isin(GRADES)
    unclear = rows.unclear | (classes & grades_houses(rows[classes], blocks))
    if unclear.any():
        typed = words[unclear].unique()
        note(
            name,
            f"{short_list([repr(word) for word in typed])} would grade a whole block, but this "
            "file seems to grade buildings. Such rows are shown, and change nothing. Give "
            f'--word "{typed[0]}=MEANING": destroyed, damaged or intact. For a block, give its '
            "block_id.",
        )
    return rows.assign(
        graded=rows.graded & ~unclear,
        meaning=rows.meaning.mask(unclear),
        unknown=rows.unknown | unclear,
    )


def _note_unknown(name: str, words: pd.Series) -> None:
    if len(words):
        note(
            name,
            f"unknown label {short_list([repr(word) for word in words.unique()])}. Such rows are "
            f'shown, and change nothing. Give --word "{words.iloc[0]}=MEANING", such as destroyed, '
            "damaged, intact, confirmed, false, rubble or cleared.",
        )


def middles(shapes: gpd.GeoSeries) -> gpd.GeoSeries:
    """Return a point on each shape. A line's is halfway, as its ends are junctions."""
    points = shapes.representative_point()
    lines = shapes[shapely.get_dimensions(shapes.to_numpy()) == LINE]
    points[lines.index] = lines.interpolate(0.5, normalized=True)
    return points


def nearest_feature(
    shapes: gpd.GeoSeries, features: gpd.GeoDataFrame, within_m: float
) -> pd.Series:
    """Return the index of the feature nearest to the middle of each shape that has one in reach."""
    shape, feature = features.sindex.nearest(
        middles(shapes), return_all=False, max_distance=within_m
    )
    return pd.Series(features.index[feature], shapes.index[shape])


def _with_nearest_site(rows: gpd.GeoDataFrame, register: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Note the site at each position. A word that is said of sites is about all of it."""
    sites = register.set_index("site_id")
    asking = rows.by.isna() & (rows.subject != ROAD.name)  # a cleared road is no cleared site
    nearest = nearest_feature(rows.geometry[asking], sites[sites.shown], SITE_REACH_M)
    site_id = rows.site_id.fillna(nearest.astype("str"))
    rows = rows.assign(site_id=site_id, site_m2=site_id.map(sites.area))
    return _with_outlines(rows, site_id[rows.subject == SITE.name], sites)


def _with_nearest_road(rows: gpd.GeoDataFrame, roads: gpd.GeoDataFrame | None) -> gpd.GeoDataFrame:
    if roads is None:
        return rows
    nearest = nearest_feature(rows.geometry[rows.subject == ROAD.name], roads, ROAD_REACH_M)
    return _with_outlines(rows, nearest, roads)


def _fields(table: pd.DataFrame) -> list[str]:
    """Return each row's filled cells as a JSON object of texts. Files differ in their columns."""
    texts = table.rename(columns=str).apply(storable).astype("str")
    return [
        json.dumps({key: text for key, text in row.items() if pd.notna(text)}, ensure_ascii=False)
        for row in texts.to_dict("records")
    ]


def _report_ids(rows: gpd.GeoDataFrame) -> pd.Series:
    """Name rows by what they hold, so that a file which is renamed or added to doubles none.

    A status with no time may be said again another day. Only its file's name tells that apart.
    """
    cells = [sorted(json.loads(text).items()) for text in rows.fields]
    own = rows.geometry.where(rows.by.isna() & rows.latitude.isna() & rows.subject.isna())
    spots = own.representative_point().to_crs(4326).to_wkt(rounding_precision=6)
    files = rows.source.where(rows.status.notna() & rows.time.isna())
    parts = zip(cells, rows.longitude, rows.latitude, spots, files, strict=True)
    names = pd.Series([digest(*part) for part in parts], rows.index, "str")
    return names + "-" + (names.groupby(names).cumcount() + 1).astype("str")
