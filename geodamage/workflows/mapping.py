"""`map`: from an image to graded blocks."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from datetime import UTC, datetime
from uuid import uuid4

from geodamage import __version__
from geodamage.assess.damage_map import About, DamageMap
from geodamage.assess.reference import compare
from geodamage.assess.stretches import Network, road_network, road_stretches
from geodamage.cover.cluster import Encoding
from geodamage.imagery.folders import in_short
from geodamage.labels.learned import with_learned_blocks
from geodamage.models.folder import Model, cover_of, load_damage_model
from geodamage.notes import kept_notes
from geodamage.options import listed
from geodamage.outputs.basemap import tile_url
from geodamage.outputs.folder import locked
from geodamage.outputs.geopackage import read_about
from geodamage.workflows.grading import Graded, grade_survey
from geodamage.workflows.kept import keep_earlier, keep_run
from geodamage.workflows.measured import keep_for_refit
from geodamage.workflows.progress import Progress, silent
from geodamage.workflows.publishing import publish
from geodamage.workflows.request import Request
from geodamage.workflows.survey import Survey, lay_out, read_inputs


def map_damage(request: Request, progress: Progress = silent) -> DamageMap:
    """Grade the blocks, write every output into the request's folder, and return the map.

    Args:
        request: The images, layers and options.
        progress: Called with the chunks done and the chunks in all.

    Example::

        result = map_damage(Request(["ortho.tif"], roads="roads.shp", output="town"))
        first_sites = result.collapses.nsmallest(5, "rank")
    """
    model = load_damage_model(request.model)
    with kept_notes() as notes:
        town, network = _survey_with_network(request)  # imagery, and blocks from roads and borders
    model = replace(model, card=with_learned_blocks(model.card, town.layout.blocks))
    with locked(request.folder) as folder:
        if folder.geopackage.exists():
            read_about(folder.geopackage)  # refuses now what could not be rewritten later
        graded = grade_survey(town, model, request, folder.chunks, progress)  # tiles, and the vote
        about = replace(_about(request, town, model, graded.encoding), notes=notes + graded.notes)
        damage_map = _damage_map(about, town, graded, network)
        keep_run(folder, about, model, graded.encoding.pictures, request, town.imagery)
        if town.before:
            keep_earlier(folder, about, request, town.before)
        keep_for_refit(folder, about, graded.layout, cover_of(model))
        imagery = town.imagery
        del town, network, graded  # writing the outputs takes more memory than any other step
        return publish(folder, damage_map, request.export, imagery)


def _survey_with_network(request: Request) -> tuple[Survey, Network | None]:
    """Cut the roads into stretches beside the blocks, while no worker needs the other core."""
    inputs = read_inputs(request)
    if inputs.roads is None:
        return lay_out(inputs, request), None
    with ThreadPoolExecutor(1) as meanwhile:
        network = meanwhile.submit(road_network, inputs.roads.copy())
        return lay_out(inputs, request), network.result()


def _damage_map(about: About, town: Survey, graded: Graded, network: Network | None) -> DamageMap:
    found, reference, roads = graded.assessment, None, None
    if town.reference is not None:
        reference = compare(town.reference, found.blocks, about.learned_blocks)
    if network:
        roads = road_stretches(network, town.layout.area, found.unseen)
    layers = {"admin": town.units, "scenes": graded.scenes, "roads": roads, "reference": reference}
    return DamageMap(about, **vars(found), **layers)


def _about(request: Request, town: Survey, model: Model, encoding: Encoding) -> About:
    return About(
        geodamage=__version__,
        run=uuid4().hex[:12],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        inputs=request.names,
        image_id=town.imagery.fingerprint,
        model=model.card.name,
        settings=asdict(request.settings),
        chunks=encoding.keys,
        rubble_scale=cover_of(model).rubble_scale,
        reused_chunks=encoding.reused,
        unreadable_m2=round(encoding.unreadable_m2),
        views=encoding.views,
        images=len(request.images),
        dates=listed(request.acquired),
        event_date=request.event_date,
        predating=in_short(list(dict.fromkeys(s.name for s in town.predating.scenes))) or None,
        credit=request.credit,
        title=request.title,
        basemap=tile_url(request.basemap),
        learned_blocks=model.card.learned_blocks,
    )
