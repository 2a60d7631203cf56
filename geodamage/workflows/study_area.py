"""Before any long work: read and check every input, and lay out the blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import Transformer

from geodamage.damage import totals
from geodamage.damage.damage_map import BLOCK_COLUMNS, MAPPED_AREA
from geodamage.damage.routes import check_base
from geodamage.damage.scenes import with_user_dates
from geodamage.errors import InputError
from geodamage.geometry import Shapes, containing_polygon, multipolygons
from geodamage.imagery.deliveries import Delivery, deliveries
from geodamage.imagery.opening import as_imagery, check_area, open_scenes
from geodamage.imagery.reader import Imagery
from geodamage.imagery.scene import Scene
from geodamage.imagery.views import check_earlier, newest_first, predates, views_of_folders
from geodamage.labels.reference import read_reference
from geodamage.migrations.geopackages import with_old_signatures
from geodamage.notes import collect_notes
from geodamage.options import listed
from geodamage.project.inputs import LastMap, check_not_merged, is_forgotten
from geodamage.vectors.admin_levels import district_names
from geodamage.vectors.areas import read_districts, read_footprints
from geodamage.vectors.attributes import prefix_clashing_columns
from geodamage.vectors.blocks import bounding_streets, named_blocks, noded, street_blocks
from geodamage.vectors.crs import WGS84, within_bbox
from geodamage.vectors.facilities import read_facilities
from geodamage.vectors.layout import Layout
from geodamage.vectors.population import read_population
from geodamage.vectors.reading import NAME_ATTRIBUTE, Source, read_layer
from geodamage.vectors.region import BLOCKS, Region
from geodamage.vectors.roads import centre_lines, read_roads, road_names, streets
from geodamage.vectors.sectors import read_sectors
from geodamage.vectors.vocabulary import Vocabulary
from geodamage.workflows.imprint import Imprint, read_imprint
from geodamage.workflows.request import Request

FARTHEST_SCENE_M = 500_000  # from a folder's map, whose metres are no longer true there
GAP_REACH_M = 56  # rubble is sought this far from a block that the user gave


@dataclass(frozen=True)
class Inputs:
    """What the user gave and the folder remembered, read and checked."""

    request: Request  # with what was remembered filled in
    imagery: Imagery
    predating: list[str]  # the names of images that are dated before the earthquake
    before: Imagery | None
    region: Region
    roads: gpd.GeoDataFrame | None
    admin: gpd.GeoDataFrame | None
    footprints: gpd.GeoDataFrame | None
    sectors: gpd.GeoDataFrame | None
    population: gpd.GeoDataFrame | None
    facilities: gpd.GeoDataFrame | None
    imprint: Imprint
    own_blocks: gpd.GeoDataFrame | None
    searched: shapely.Geometry  # the ground in which rubble is sought
    notes: list[str]  # on what was left out of them


@dataclass(frozen=True)
class StudyArea(Inputs):
    """The inputs, with their ground cut into blocks."""

    layout: Layout
    units: gpd.GeoDataFrame
    reference: gpd.GeoDataFrame | None


def read_study_area(request: Request) -> StudyArea:
    """Open the imagery and layers, and cut the ground into blocks."""
    return cut_into_blocks(read_inputs(request))


def read_inputs(request: Request, last: LastMap | None = None) -> Inputs:
    """Open all but the reference, which is counted into blocks. `last` is the folder's map."""
    if last:
        check_not_merged(last.about, last.name, "Choose another -o")
    request = last.reuse_options(request) if last else request
    if request.rules == "paper" and request.footprints is None:
        raise InputError("--rules paper counts building footprints. Give them with --footprints.")
    with collect_notes() as notes:
        given, earlier, crs = _open_given(request, last)
    remembered, remembered_earlier = _open_remembered(request, last, [*given, *earlier], crs)
    with collect_notes(notes):
        imagery, predating = _in_order(as_imagery([*given, *remembered], crs), request)
        region = Region(crs, _area(imagery, request), request.assume_crs, request.allow_ballpark)
        named_earlier = _earlier_views([*earlier, *remembered_earlier], imagery, request, region)
        before = Imagery(named_earlier + predating, crs) if named_earlier or predating else None
        _check_datums([*given, *earlier], region)
        roads = _read_if_given(read_roads, request.roads, region)
        admin = _read_if_given(read_districts, request.admin, region)
        footprints = _read_if_given(read_footprints, request.footprints, region)
        sectors = _read_if_given(read_sectors, request.sectors, region)
        population = _read_if_given(read_population, request.population, region)
        facilities = _read_if_given(read_facilities, request.facilities, region)
        blocks = _own_blocks(request, region)
    check_base(request.base, region, roads is not None)
    searched = _searched(region, admin, blocks)
    if remembered and not any(scene.outline.intersects(searched) for scene in given):
        raise InputError(
            f"{request.names['image']}: lies outside the districts, blocks or --bbox, so it would "
            "grade nothing. Give layers that cover it, or --forget admin or --forget blocks."
        )
    return Inputs(
        request=request,
        imagery=imagery,
        predating=list(dict.fromkeys(scene.name for one in predating for scene in one.scenes)),
        before=before,
        region=region,
        roads=roads,
        admin=admin,
        footprints=footprints,
        sectors=sectors,
        population=population,
        facilities=facilities,
        imprint=_imprint(request, last, before),
        own_blocks=blocks,
        searched=searched,
        notes=notes,
    )


def _imprint(request: Request, last: LastMap | None, before: Imagery | None) -> Imprint:
    names = request.names
    if last and before and "before" in last.about.inputs:
        names = {"before": last.about.inputs["before"]} | names
    about = last.about if last else None
    return read_imprint(request.logo, request.credits, names, about, request.forget)


def _read_if_given(
    read: Callable[[Source, Region], gpd.GeoDataFrame], source: Source | None, region: Region
) -> gpd.GeoDataFrame | None:
    return None if source is None else read(source, region)


def cut_into_blocks(inputs: Inputs) -> StudyArea:
    """Cut the ground into blocks, which takes time in proportion to its area."""
    request = inputs.request
    region = inputs.region
    roads = inputs.roads
    admin = inputs.admin
    lines = np.array([], object) if roads is None else noded(centre_lines(roads))
    given = inputs.own_blocks is not None
    blocks = named_blocks(inputs.own_blocks if given else _cut_blocks(inputs, lines, request))
    units = _units(admin, blocks, region, given)
    its_unit = containing_polygon(blocks.geometry.to_numpy(), units.geometry.to_numpy())
    blocks["unit"] = units.unit.reindex(its_unit).array
    names = _named_streets(roads)
    around = pd.Series(bounding_streets(blocks.geometry.to_numpy(), names), blocks.index, "str")
    blocks["streets"] = around.where(around != "")
    with collect_notes() as notes:
        reference = _reference(request, region, blocks)
    area = _with_overhangs(inputs.searched, blocks)
    layout = Layout(blocks, area, inputs.imagery.outline, lines, inputs.footprints, names)
    noted = replace(inputs, notes=inputs.notes + notes)
    return StudyArea(**vars(noted), layout=layout, units=units, reference=reference)


def _reference(
    request: Request, region: Region, blocks: gpd.GeoDataFrame
) -> gpd.GeoDataFrame | None:
    if request.reference is None:
        return None
    if NAME_ATTRIBUTE in getattr(request.reference, "attrs", {}):  # the last map's, graded already
        graded = gpd.GeoDataFrame(request.reference).to_crs(region.crs)
        return graded[graded.intersects(region.area)].reset_index(drop=True)
    vocabulary = Vocabulary(request.label_column, request.words)
    return read_reference(request.reference, "--reference", region, blocks, vocabulary)


def _open_given(request: Request, last: LastMap | None) -> tuple[list[Scene], list[Scene], str]:
    """Return the scenes that the user named to grade, those named as `--before`, and the CRS."""
    dates = listed(request.acquired)
    open_given = partial(
        open_scenes,
        request.images,
        request.bands,
        request.assume_crs,
        whole=not request.bbox,
        dates=dates,
    )
    given, crs = open_given()
    if last and not is_forgotten("scenes", request) and last.scenes.crs != crs:
        # The windows are fixed to the CRS, so in another the old ground would be graded anew.
        _check_near(given, crs, last)
        given, crs = open_given(crs=last.scenes.crs.to_string())
    if last:
        known = replace(last, scenes=with_old_signatures(last.scenes, last.about, given, crs))
        given = known.with_known_dates(given, dated=bool(dates))
    if not request.before:
        return given, [], crs
    earlier_dates = listed(request.before_acquired) * len(request.before)
    earlier, _ = open_scenes(
        request.before, request.before_bands, request.assume_crs, crs, dates=earlier_dates
    )
    return given, earlier, crs


def _check_near(given: Sequence[Scene], crs: str, last: LastMap) -> None:
    outlines = gpd.GeoSeries([scene.outline for scene in given], crs=crs).to_crs(last.scenes.crs)
    if not outlines.distance(shapely.box(*last.scenes.total_bounds)).min() < FARTHEST_SCENE_M:
        raise InputError(
            f"{given[0].name}: lies far from the map in {last.name}. Choose another -o, or give "
            "--forget all."
        )


def _open_remembered(
    request: Request, last: LastMap | None, given: Sequence[Scene], crs: str
) -> tuple[list[Scene], list[Scene]]:
    """Return the last map's scenes that are not given again: to grade, and from before."""
    scenes = []
    earlier = []
    if last and not is_forgotten("scenes", request):
        scenes = last.reuse_scenes(last.scenes, given, "scenes", crs)
    if last and not request.before and not is_forgotten("before", request):
        earlier = last.reuse_scenes(last.earlier_scenes, given, "before", crs)
    return scenes, earlier


def _in_order(imagery: Imagery, request: Request) -> tuple[Imagery, tuple[Delivery, ...]]:
    """Return the imagery that may grade, newest first, and the views from before the earthquake."""
    views = newest_first(views_of_folders(imagery.deliveries, request.event_date))
    dated = with_user_dates(
        replace(imagery, deliveries=views), listed(request.acquired), request.credit
    )
    views = newest_first(dated.deliveries)
    early = np.array([predates(view, request.event_date) for view in views])
    kept = tuple(compress(views, ~early))
    if all(delivery.remembered for delivery in kept):
        raise InputError(
            f"{request.names['image']}: dated before --event-date {request.event_date}, so it "
            "cannot show the damage. Give a later image, and this one as --before."
        )
    return replace(imagery, deliveries=kept), tuple(compress(views, early))


def _earlier_views(
    scenes: Sequence[Scene], imagery: Imagery, request: Request, region: Region
) -> tuple[Delivery, ...]:
    """Return the deliveries of `--before`, once it is clear that they can be from before."""
    if request.before and not any(scene.outline.intersects(region.area) for scene in scenes):
        raise InputError(
            f"{request.names['before']}: does not overlap the image. Check that both are of "
            "one place."
        )
    views = newest_first(deliveries(scenes, region.crs)) if scenes else ()
    check_earlier(views, imagery.deliveries, request.event_date, region.crs)
    return views


def _check_datums(scenes: Sequence[Scene], region: Region) -> None:
    """Teams find the map's places by GPS, so an image must fit that as well as its layers."""
    for crs, name in {scene.crs: scene.name for scene in scenes}.items():
        region.check_datum(name, crs, WGS84)


def _area(imagery: Imagery, request: Request) -> shapely.Geometry:
    area = imagery.outline
    if request.bbox:
        west, south, east, north = request.bbox
        degrees = max(abs(west), abs(east)) <= 180 and max(abs(south), abs(north)) <= 90
        outline = gpd.GeoSeries([area], crs=imagery.crs)
        if degrees:
            area = within_bbox(outline, request.bbox).iloc[0]
        else:
            area &= shapely.box(*request.bbox)
        if not area.area:
            to_degrees = Transformer.from_crs(imagery.crs, WGS84, always_xy=True)
            edges = to_degrees.transform_bounds(*imagery.outline.bounds)
            spans = ",".join(f"{edge:.5f}" for edge in edges)
            raise InputError(f"--bbox misses the image. Give west,south,east,north within {spans}.")
    check_area(request.names["image"], area.area)
    return area


def _own_blocks(request: Request, region: Region) -> gpd.GeoDataFrame | None:
    if request.blocks is None:
        return None
    given = prefix_clashing_columns(read_layer(request.blocks, BLOCKS, region), BLOCK_COLUMNS)
    return given[given.intersects(region.area)] if request.bbox else given


def _searched(
    region: Region, admin: gpd.GeoDataFrame | None, own_blocks: gpd.GeoDataFrame | None
) -> shapely.Geometry:
    """Take in the gaps that a user's own blocks can leave between them."""
    if own_blocks is not None:
        shapes = multipolygons(own_blocks.geometry.to_numpy())
        return region.area & shapely.union_all(shapely.buffer(shapes, GAP_REACH_M, quad_segs=2))
    return region.area if admin is None else region.area & admin.union_all()


def _cut_blocks(inputs: Inputs, lines: Shapes, request: Request) -> gpd.GeoDataFrame:
    districts = np.array([], object) if inputs.admin is None else inputs.admin.geometry.to_numpy()
    shapes = street_blocks(lines, inputs.region.area, districts)
    if not len(shapes):
        raise InputError(
            f"{request.names.get('admin', request.names['image'])}: leaves no ground to map. Check "
            "its extent."
        )
    return gpd.GeoDataFrame(geometry=shapes, crs=inputs.region.crs)


def _with_overhangs(area: shapely.Geometry, blocks: gpd.GeoDataFrame) -> shapely.Geometry:
    """Add to an area the blocks that run out of it."""
    shapes = blocks.geometry.to_numpy()
    shapely.prepare(area)
    return shapely.union_all([area, *shapes[~shapely.contains(area, shapes)]])


def _units(
    admin: gpd.GeoDataFrame | None, blocks: gpd.GeoDataFrame, region: Region, given: bool
) -> gpd.GeoDataFrame:
    """Return the units that totals are given for: the user's, or one that holds every block."""
    if admin is None:
        whole = blocks.union_all() if given else _with_overhangs(region.area, blocks)
        admin = gpd.GeoDataFrame(geometry=[whole], crs=region.crs)
        names = pd.Series([MAPPED_AREA])
    else:
        touched = np.unique(blocks.sindex.query(admin.geometry, "intersects")[0])
        admin = admin.iloc[touched]
        admin = admin[~admin.normalize().to_wkb().duplicated()].reset_index(drop=True)
        names = district_names(admin)
    units = prefix_clashing_columns(admin, [*totals.COLUMNS, "image", "notice"])
    units.insert(0, "unit", names.astype("str"))
    return units.set_geometry(multipolygons(units.geometry.to_numpy()), crs=region.crs)


def _named_streets(roads: gpd.GeoDataFrame | None) -> gpd.GeoSeries:
    """Return the streets that have a name, with it as their index."""
    if roads is None:
        return gpd.GeoSeries()
    found = streets(roads)
    names = road_names(found).dropna()
    return found.geometry[names.index].set_axis(names.array)
