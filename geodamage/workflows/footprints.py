"""Moving a survey's footprints onto their roofs, once the image has been looked at."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import shapely

from geodamage.damage.lost_roofs import read_with_lost_roofs
from geodamage.damage.registration import REACH_M, Verdict, footprint_shift
from geodamage.errors import InputError
from geodamage.inference.cover_map import Cover
from geodamage.inference.layout import Layout
from geodamage.inference.store import EncodedChunk
from geodamage.models.folder import Model, cover_of
from geodamage.notes import note
from geodamage.workflows.request import Request

DOUBTS = {
    Verdict.WRONG: f"fits the image's roofs nowhere within {REACH_M} m",
    Verdict.SHIFTED_OR_RAZED: "would fit roofs if moved by {:g},{:g}, but may be of a razed place",
}


def on_their_roofs(
    layout: Layout, request: Request, chunks: Iterable[EncodedChunk], model: Model
) -> Layout:
    """Move the footprints as the user asked, or else as the image shows that they must."""
    footprints = layout.footprints
    if footprints is None:
        return layout
    name = request.names["footprints"]
    if request.footprint_shift:
        shift = request.footprint_shift
        verdict = Verdict.SHIFTED if any(shift) else Verdict.RIGHT
    else:
        verdict, shift = footprint_shift(footprints.geometry, _covers(chunks, model))
    if verdict in DOUBTS:
        raise InputError(
            f"{name}: {DOUBTS[verdict].format(*shift)}. Compare it with the image in QGIS, and "
            "give --footprint-shift EAST,NORTH in metres, or 0,0 if it is right."
        )
    if verdict is Verdict.UNKNOWN:
        note(name, "the image cannot confirm that it lies on its roofs. Check that in QGIS.")
    if verdict is not Verdict.SHIFTED:
        return layout
    east, north = shift
    note(name, f"moved onto its roofs, as by --footprint-shift {east:g},{north:g} (m east, north).")
    moved = footprints.set_geometry(footprints.translate(east, north))
    return replace(layout, footprints=moved)


def _covers(
    chunks: Iterable[EncodedChunk], model: Model
) -> Iterator[tuple[shapely.Polygon, Cover]]:
    for chunk in chunks:
        yield shapely.box(*chunk.cover.bounds), read_with_lost_roofs(chunk, cover_of(model))
