"""The model's results as a map: the assessment, the user's own layers, and how it was made."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from uuid import uuid4

from geodamage import __version__
from geodamage.damage.assessment import Assessment, Measurements
from geodamage.damage.damage_map import About, DamageMap
from geodamage.damage.roads import road_network, road_segments
from geodamage.damage.scenes import scene_table
from geodamage.imagery.discovery import image_name
from geodamage.imagery.scene import REMEMBERED, Scene
from geodamage.labels.images import image_id_of
from geodamage.labels.reference import compare_with_reference
from geodamage.models.folder import Model
from geodamage.notes import short_list
from geodamage.options import Images
from geodamage.workflows.imprint import open_data_credits
from geodamage.workflows.network_pass import (
    NetworkPass,
)
from geodamage.workflows.study_area import StudyArea


def describe_run(
    area: StudyArea, seen: NetworkPass, measured: Measurements, model: Model, notes: list[str]
) -> About:
    """Say what a run was given, and what it did."""
    request = area.request
    used = [scene for scene in seen.imagery.scenes if scene.graded is None or scene.graded.area]
    names = request.names | {"image": _image_names(request.images, used)}
    if area.before and (earlier := _image_names(request.before, area.before.scenes)):
        names["before"] = earlier
    layers = {name: getattr(area, name) for name in ("roads", "admin", "footprints", "facilities")}
    return About(
        geodamage=__version__,
        run=uuid4().hex[:12],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        inputs=names,
        image_id=image_id_of(area.imagery.scenes, measured.thumbnails),
        model=model.card.name,
        settings=asdict(request.settings),
        chunks=len(seen.index.cover),
        reused_chunks=seen.reused_chunks,
        encoded_windows=seen.encoded_windows,
        unreadable_m2=round(seen.unreadable_m2),
        images=len(request.images),
        event_date=request.event_date,
        predating=short_list(area.predating) or None,
        notes=area.notes + notes,
        title=request.title,
        organisation=request.organisation,
        contact=request.contact,
        logo=area.imprint.logo,
        credits=open_data_credits(layers) | area.imprint.credits,
        model_terms=model.card.training.get("terms"),
        storeys=request.storeys,
        base=request.base,
        learned_blocks=model.card.learned_blocks,
    )


def _image_names(given: Images, scenes: Sequence[Scene]) -> str:
    remembered = dict.fromkeys(scene.name for scene in scenes if scene.position == REMEMBERED)
    return short_list([*map(image_name, given), *remembered])


def map_results(
    about: About, area: StudyArea, seen: NetworkPass, measured: Measurements, found: Assessment
) -> DamageMap:
    """Add to an assessment the layers that come from the user's own."""
    roads = None
    if area.roads is not None:
        roads = road_segments(road_network(area.roads), area.layout.area, found.unseen)
    reference = None
    if area.reference is not None:
        reference = compare_with_reference(area.reference, found.blocks, about.learned_blocks)
    return DamageMap(
        about,
        **vars(found),
        admin=area.units,
        roads=roads,
        reference=reference,
        sectors=area.sectors,
        population=area.population,
        facilities=area.facilities,
        scenes=scene_table(seen.imagery),
        earlier_scenes=scene_table(area.before) if area.before else None,
        thumbnails=measured.thumbnails,
    )
