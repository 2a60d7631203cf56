"""`fetch`: from an area and an earthquake's time to a folder that maps offline."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from itertools import chain, count
from pathlib import Path
from typing import Any, get_args

import geopandas as gpd
import shapely
from filelock import FileLock, Timeout

from geodamage.catalogues import overture as overture_maps
from geodamage.catalogues.choice import AFTER, Choice, Event, Period, View, choose
from geodamage.catalogues.download import AssetError, download, with_margin
from geodamage.catalogues.folder import (
    PIPELINE,
    FetchedLayer,
    FetchedScene,
    Record,
    read_map_file,
    update_map_file,
)
from geodamage.catalogues.items import Item
from geodamage.catalogues.search import KNOWN, catalogue_address, search
from geodamage.classes import WINDOW_M
from geodamage.errors import InputError, OutputError, ServerError
from geodamage.files import atomic_write, free_name, keep_only, writing
from geodamage.geometry import Bounds
from geodamage.imagery.dates import moment_of
from geodamage.imagery.opening import check_area
from geodamage.limits import COARSEST_PIXEL_M
from geodamage.notes import Progress, note, silent
from geodamage.options import Fetchable, check_choices, listed
from geodamage.outputs.rendering import counted
from geodamage.vectors.crs import WGS84
from geodamage.vectors.region import MARGIN_M
from geodamage.vectors.tags import OVERTURE_CREDIT

SCRATCH = ".downloads"
LOCK = "lock"
EQUAL_AREA = "EPSG:6933"
LEAST_NEW = 1e-8  # square degrees, or about 100 m², of a view that is held in part
WARNINGS = {
    Period.LATE: "was taken weeks after the earthquake, so rubble may have been cleared.",
    Period.SAME_DAY: "was taken on the day of the earthquake, and may be from before it. Give "
    "--event-date a time and zone, as 2023-02-06T01:17Z, and look at the scene.",
}


@dataclass(frozen=True)
class Fetched:
    """What a fetch chose and wrote."""

    choice: Choice | None  # None if no imagery was asked for
    added: list[Path]
    pipeline: Path | None  # map.toml, once there is a scene to grade
    failures: list[str]  # a line for each thing that is still missing


def fetch(
    bbox: Bounds,
    event_date: str,
    output: str | Path,
    catalogues: str | Path | Sequence[str | Path] = (),
    overture: str | Path | None = None,
    what: Fetchable | Sequence[Fetchable] = (),
    dry_run: bool = False,
    progress: Progress = silent,
    show: Callable[[Choice], None] = lambda choice: None,
) -> Fetched:
    """Download imagery, roads, footprints and districts, and write `map.toml` beside them.

    A source that fails does not stop the others: see the result's `failures`. Another call adds
    only what the folder lacks. This needs the `fetch` extra.

    Args:
        bbox: West, south, east and north, in degrees.
        event_date: When the earthquake struck: a day, or better a time with its zone.
        output: The folder to fill.
        catalogues: STAC catalogues, each a known name, a URL or a path. The default is all the
            known ones: maxar, vantor and openaerialmap.
        overture: The URL or folder of a copy of an Overture release. The default is the latest.
        what: Any of imagery, roads, footprints and admin. The default is all.
        dry_run: Only choose the scenes, and write nothing.
        progress: Is told how many parts of a file are done, and how many it has.
        show: Is given the choice of scenes, before they are downloaded.

    Example::

        found = fetch((36.91, 37.57, 36.94, 37.59), "2023-02-06T01:17Z", "town")
        print(found.pipeline, found.failures)
    """
    area = _area(bbox)
    event = _event(event_date, area)
    check_choices("what", what, Fetchable)
    wanted = listed(what) or get_args(Fetchable)
    one_or_many = [catalogues] if isinstance(catalogues, str | Path) else catalogues
    names = list(map(str, one_or_many or KNOWN))
    source = str(overture) if overture else None
    for name in names:
        catalogue_address(name)
    overture_maps.check_source(source)
    folder = Path(output)
    read_map_file(folder / PIPELINE)  # a fault in it is heard of before the long work

    job = _Fetch(folder, area, event, progress, show)
    choice = job.choose_scenes(names) if "imagery" in wanted else None
    pipeline = None
    if not dry_run:
        with writing(folder), _locked(folder):
            record = Record.load(folder)
            choice = choice and job.download_scenes(choice, record)
            for layer in overture_maps.TYPES:
                if layer in wanted:
                    job.download_layer(layer, source, record)
            pipeline = job.write_pipeline(record)
    if choice and not choice.after:
        job.failures.append(_why_no_scene(choice))
    return Fetched(choice, job.added, pipeline, job.failures)


class _Fetch:
    """The steps of one fetch, and what they have found, added and failed at."""

    def __init__(
        self,
        folder: Path,
        area: shapely.Geometry,
        event: Event,
        progress: Progress,
        show: Callable[[Choice], None],
    ) -> None:
        self.folder = folder
        self.area = area
        self.event = event
        self.progress = progress
        self.show = show
        self.items: list[Item] = []
        self.added: list[Path] = []
        self.failures: list[str] = []

    def choose_scenes(self, catalogues: Sequence[str]) -> Choice:
        for catalogue in catalogues:
            with self._going_on():
                for item in search(catalogue, self.area):
                    self.items.append(item)
        if coarse := sum((item.pixel_m or 0) > COARSEST_PIXEL_M for item in self.items):
            note("Imagery", f"{coarse:,} of {len(self.items):,} items are too coarse to use.")
        return self._choose()

    def _choose(self) -> Choice:
        choice = choose(self.items, self.area, self.event)
        self.show(choice)
        for view in choice.offered:
            if view.period == Period.SAME_DAY and all(
                view.start != chosen.start for chosen in choice.after
            ):
                note(view.name, "passed over, as it may be from before the earthquake.")
        for view in choice.after:
            if view.period in WARNINGS:
                note(view.name, WARNINGS[view.period])
        return choice

    def download_scenes(self, choice: Choice, record: Record) -> Choice:
        """Download the chosen views. Where a picture is missing, choose again without it."""
        waiting = choice.views
        while waiting:
            view = waiting.pop(0)
            with self._going_on():
                try:
                    self._download_scene(view, record)
                except AssetError as error:
                    note(view.name, f"left out. {error}")
                    unfit = {item.address for item in error.items}
                    self.items = [item for item in self.items if item.address not in unfit]
                    choice = self._choose()
                    waiting = choice.views
        if not self.failures:  # the parts of views that are no longer wanted
            keep_only(self.folder / SCRATCH, [LOCK])
        return choice

    def _download_scene(self, view: View, record: Record) -> None:
        acquisition = view.items[0].acquisition
        held = [scene.ground for scene in record.scenes if scene.acquisition == acquisition]
        view = view.within(view.ground - shapely.union_all(held))
        if view.ground.area < LEAST_NEW:
            return
        # Nothing that the catalogue wrote is part of the name, but for a time that was parsed.
        stem = view.start[:19].replace("-", "").replace(":", "")
        path = self._free_name(f"imagery/{stem}", ".tif")
        download(view, path, self.folder / SCRATCH, self.progress)
        scene = FetchedScene(
            file=path.relative_to(self.folder).as_posix(),
            acquisition=acquisition,
            start=view.start,
            end=view.end,
            credit=view.credit,
            ground_wkt=shapely.to_wkt(view.ground, rounding_precision=-1),
        )
        record.scenes.append(scene)
        record.save(self.folder)
        self.added.append(path)

    def download_layer(self, layer: str, source: str | None, record: Record) -> None:
        if self._layer_file(layer, record):
            return
        with self._going_on():
            self.progress(0, 1)
            near = with_margin(self.area, MARGIN_M if layer == "roads" else WINDOW_M)
            found = overture_maps.read_overture(layer, near.bounds, source)
            self.progress(1, 1)
            if layer == "admin":
                found = overture_maps.districts(found, self.area)
            if not found.intersects(self.area).any():
                note("Overture", f"has no {layer} in the area. The map will do without.")
                return
            path = self._free_name(layer, ".gpkg")
            content = BytesIO()  # so that a full disk is an ordinary error
            found.to_file(content, driver="GPKG", layer=layer, index=False, VERSION="1.2")
            with atomic_write(path) as partial:
                partial.write_bytes(content.getvalue())
            note(path.name, f"{counted(len(found), 'feature')}. {OVERTURE_CREDIT}.")
            record.layers.append(FetchedLayer(file=path.name, layer=layer, bounds=self.area.bounds))
            record.save(self.folder)
            self.added.append(path)

    def write_pipeline(self, record: Record) -> Path | None:
        """Put all that the folder holds of the area in map.toml, if it holds a scene to grade."""
        after = self._scenes(record, AFTER)
        before = self._scenes(record, [Period.BEFORE])
        # A more exact time can show that the only scene was too early. It must then not grade.
        if not (after or any(scene.file in record.written.get("images", ()) for scene in before)):
            return None
        layers = {layer: self._layer_file(layer, record) for layer in overture_maps.TYPES}
        credits = [scene.credit for scene in after + before]
        credits += [OVERTURE_CREDIT] * any(layers.values())
        moment = self.event.moment
        table: dict[str, Any] = {
            "images": [scene.file for scene in after],
            "acquired": [scene.start for scene in after],
            "before": [scene.file for scene in before],
            "event_date": (moment.instant or moment.day).isoformat(),
            "bbox": list(self.area.bounds),
            **layers,
            "credit": "; ".join(filter(None, dict.fromkeys(credits))),
            "output": "damage",
        }
        table = {key: value for key, value in table.items() if value}
        update_map_file(self.folder / PIPELINE, record.written, table)
        record.written = table
        record.save(self.folder)
        return self.folder / PIPELINE if after else None

    def _scenes(self, record: Record, periods: Sequence[Period]) -> list[FetchedScene]:
        """Return the folder's scenes of the area from some periods, the newest first."""
        found = [
            scene
            for scene in record.scenes
            if self.event.period(scene.start, scene.end) in periods
            and (scene.ground & self.area).area
        ]
        return sorted(found, key=lambda scene: scene.start, reverse=True)

    def _layer_file(self, layer: str, record: Record) -> str | None:
        whole = (one for one in record.layers if shapely.box(*one.bounds).covers(self.area))
        return next((one.file for one in whole if one.layer == layer), None)

    def _free_name(self, stem: str, suffix: str) -> Path:
        """Never take the place of a file, which the user may have edited."""
        endings = chain([""], (f"_{number}" for number in count(2)))
        return free_name(self.folder / f"{stem}{ending}{suffix}" for ending in endings)

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        """Let one source's failure not stop the others."""
        try:
            yield
        except (InputError, ServerError) as error:
            if str(error) not in self.failures:
                self.failures.append(str(error))


def _area(bbox: Bounds) -> shapely.Geometry:
    west, south, east, north = bbox
    if not (-180 <= west < east <= 180 and -90 < south < north < 90):
        raise InputError(
            "--bbox: give west,south,east,north in degrees, as 36.91,37.57,36.94,37.59. Fetch an "
            "area across 180° in two parts."
        )
    area = shapely.box(*bbox)
    check_area("--bbox", gpd.GeoSeries([area], crs=WGS84).to_crs(EQUAL_AREA).area.iloc[0])
    return area


def _event(words: str, area: shapely.Geometry) -> Event:
    if not (moment := moment_of(words, area.centroid.x)):
        raise InputError(f"--event-date {words}: names no one day. Write it as 2023-02-06T01:17Z.")
    return Event(moment, area.centroid.x)


def _why_no_scene(choice: Choice) -> str:
    if not choice.offered:
        return "No usable scene of the area was found. Check --bbox, or give another --catalog."
    return (
        "No clear scene from the year after the earthquake was found. The newest is from "
        f"{choice.offered[-1].start[:10]}. Check --event-date, or try again later."
    )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    (folder / SCRATCH).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / SCRATCH / LOCK, timeout=0):
            yield
    except Timeout as error:
        raise OutputError(f"{folder}: another fetch is filling it. Wait for that.") from error
