"""Moving a survey's footprints onto their roofs, once the image has been looked at."""

from collections.abc import Iterable
from dataclasses import replace

from geodamage.assess.footprint_shift import REACH_M, footprint_shift
from geodamage.cover.store import EncodedChunk
from geodamage.errors import InputError
from geodamage.models.folder import Model, cover_of
from geodamage.notes import note
from geodamage.workflows.request import Request
from geodamage.workflows.survey import Survey


def on_their_roofs(
    town: Survey, request: Request, chunks: Iterable[EncodedChunk], model: Model
) -> Survey:
    """Move the footprints as the user asked, or else as the image shows that they must."""
    footprints = town.layout.footprints
    if footprints is None:
        return town
    name = request.names["footprints"]
    shift = request.footprint_shift or footprint_shift(footprints.geometry, chunks, cover_of(model))
    if shift is None:
        raise InputError(
            f"{name}: fits the image's roofs nowhere within {REACH_M} m. Compare the two in QGIS, "
            "and give --footprint-shift EAST,NORTH in metres, or 0,0 if it is right. The work done "
            "is kept."
        )
    east, north = shift
    if not (east or north):
        return town
    note(name, f"moved onto its roofs, as by --footprint-shift {east:g},{north:g} (m east, north).")
    moved = footprints.set_geometry(footprints.translate(east, north))
    return replace(town, layout=replace(town.layout, footprints=moved))
