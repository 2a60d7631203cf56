"""`dataset --labels`: the blocks that a file grades, and its single buildings."""

from functools import partial
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.classes import COLLAPSED, CONFIRMED, DAMAGED, FALSE, STANDING
from geodamage.errors import InputError
from geodamage.labels.reference import checked_grades, settled_blocks
from geodamage.labels.subjects import BLOCK, BUILDING, SITE
from geodamage.notes import note
from geodamage.project.geopackage import layer_names
from geodamage.project.stored_map import is_map
from geodamage.training.cover_windows import FALLEN, HALF_FALLEN, NOT_RUBBLE
from geodamage.vectors.reading import Source, source_name
from geodamage.vectors.region import Region
from geodamage.vectors.vocabulary import DESTROYED, INTACT, Vocabulary

FEWEST_FALLEN = 10  # with fewer, too few are held out to show that rubble is still found
STATES = {
    **dict.fromkeys([DESTROYED, COLLAPSED, CONFIRMED], FALLEN),
    **dict.fromkeys([INTACT, STANDING], STANDING),
    DAMAGED: HALF_FALLEN,
    FALSE: NOT_RUBBLE,
}


def read_dataset_labels(
    source: Source, region: Region, blocks: gpd.GeoDataFrame, vocabulary: Vocabulary
) -> tuple[gpd.GeoDataFrame | None, gpd.GeoDataFrame]:
    """Return blocks with their `reference`, if any are settled, and buildings with their `state`.

    The buildings are empty where too few have fallen to teach a cover map.
    """
    name = source_name(source)
    grades, singles = _grades_and_singles(source, region, blocks, vocabulary)
    singles = singles[singles.meaning.isin(STATES) & singles.intersects(region.area)]
    buildings = singles[["geometry"]].assign(state=singles.meaning.map(STATES))
    fallen = int((buildings.state == FALLEN).sum())
    too_few = f"teach a cover map, which takes {FEWEST_FALLEN} collapses on the image, not {fallen}"

    settled = None
    try:
        if grades is not None:
            settled = settled_blocks(name, grades, region, blocks)
    except InputError as error:
        if buildings.empty:
            raise
        if fallen < FEWEST_FALLEN:
            raise InputError(f"{error} Nor can it {too_few}.") from error
        note(
            name, f"teaches only the cover map, and no classes. It {str(error).partition(': ')[2]}"
        )
    if fallen >= FEWEST_FALLEN:
        return settled, buildings
    if settled is None:
        raise InputError(f"{name}: has no verified block, nor can it {too_few}. Verify more.")
    if len(buildings):
        note(name, f"teaches only classes. Its buildings cannot {too_few}.")
    return settled, buildings.iloc[:0]


def _grades_and_singles(
    source: Source, region: Region, blocks: gpd.GeoDataFrame, vocabulary: Vocabulary
) -> tuple[gpd.GeoDataFrame | None, gpd.GeoDataFrame]:
    """Return all that can grade a block, if anything can, and the single buildings and sites."""
    read = partial(checked_grades, source, "--labels", region, blocks, vocabulary)
    if isinstance(source, gpd.GeoDataFrame) or vocabulary.column or not is_map(Path(source)):
        grades = read()
        return grades, grades[~grades.whole]
    said = _verified(Path(source), region.crs)
    singles = said[said.layer != BLOCK.layer]
    only_singles = 0 < len(singles) == len(said)
    return (None if only_singles else read()), singles


def _verified(path: Path, crs: str) -> gpd.GeoDataFrame:
    """Return a map's verified blocks, buildings and sites, with their `layer` and `meaning`."""
    present = layer_names(path)
    found = []
    for subject in (BLOCK, BUILDING, SITE):
        if subject.layer in present:
            layer = gpd.read_file(path, layer=subject.layer).to_crs(crs)
            typed = layer.get("verified", pd.Series(index=layer.index, dtype="str"))
            meaning = subject.understood(typed)
            unknown = meaning[~meaning.isin(subject.choices)].dropna()
            if subject is not BLOCK and len(unknown):  # a block's words can be given with --word
                raise InputError(
                    f"{path.name}: a {subject.name} is verified as {unknown.iloc[0]!r}. Choose one "
                    f"of {', '.join(subject.choices)}."
                )
            found.append(layer[["geometry"]].assign(layer=subject.layer, meaning=meaning))
    return pd.concat(found, ignore_index=True).dropna(subset=["meaning", "geometry"])
