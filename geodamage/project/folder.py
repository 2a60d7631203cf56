"""A `Project` is an output folder. Commands open it, change it and save it.

damage.gpkg           the layers, and the record of results and labels that they are drawn from
map.html and so on    the other outputs
districts/            the pages that map.html leads to, if the map is large
sectors/NAME/         a team's pack
issues/N/             earlier maps
model/                the model that `refit` made
geodamage_project/    where the inputs are, and pictures of the ground
geodamage_work/       the cover raster and the like. It is safe to delete
"""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from filelock import FileLock, Timeout

from geodamage.damage.damage_map import FORMAT, About, DamageMap
from geodamage.errors import OutputError
from geodamage.files import (
    atomic_write,
    free_name,
    keep_only,
    rename,
    scratch_folder,
    writing,
)
from geodamage.imagery.opening import as_imagery, open_scenes
from geodamage.imagery.pictures import save_pictures
from geodamage.imagery.reader import Imagery
from geodamage.inference.store import CoverStore
from geodamage.labels.importing import Sources, import_labels
from geodamage.labels.log import Log
from geodamage.labels.reports import Given
from geodamage.labels.site_ids import no_sites
from geodamage.migrations.geopackages import with_old_signatures
from geodamage.migrations.work_files import old_memory, old_pictures, upgrade_run
from geodamage.models.folder import CARD, Model, save_model
from geodamage.options import Export, export_names
from geodamage.project.geopackage import LockedError, read_facts
from geodamage.project.history import Adoption, Edition, gather_history, next_edition
from geodamage.project.inputs import LastMap, Memory, SceneFiles, recognised, reopen_scenes
from geodamage.project.run_store import RunStore
from geodamage.project.saving import DISTRICT_PAGES, GEOPACKAGE, Outputs, geopackages_in, save_map
from geodamage.project.stored_map import History, StoredMap, is_map, open_map, read_colleagues_log
from geodamage.vectors.formats import check_path
from geodamage.vectors.region import Region
from geodamage.vectors.vocabulary import Vocabulary

MEMORY = "inputs.json"
FIRST_LOOKS = "first_looks"
PICTURES = "pictures.zip"
CLOSE_UPS = "close_ups.zip"
PACK_CLOSE_UPS = "pack_close_ups.zip"


@dataclass(frozen=True)
class Project:
    """An output folder, which may not exist yet. Hold its `lock` to change it."""

    path: Path

    @classmethod
    def named_by(cls, path: str | Path) -> "Project":
        """Users name a map by its folder or by its GeoPackage."""
        return cls(Path(path).parent if Path(path).name == GEOPACKAGE else Path(path))

    @classmethod
    @contextmanager
    def open(cls, path: str | Path) -> Iterator[tuple["Project", DamageMap]]:
        """Lock a folder that holds a map, and read the model's results."""
        project = cls.named_by(path)
        read_facts(project.geopackage)  # before locking makes anything in a wrong folder
        with project.lock():
            yield project, project.results()

    @property
    def geopackage(self) -> Path:
        """The file that holds the map."""
        return self.path / GEOPACKAGE

    @property
    def model_folder(self) -> Path:
        """Where `refit` saves its model."""
        return self.path / "model"

    @property
    def cover_store(self) -> CoverStore:
        """The network's answers."""
        return CoverStore(self._work / "cover")

    def run(self, about: About) -> RunStore:
        """Return what a run kept for measuring its map again."""
        return RunStore(self._work / _run_name(about), self.cover_store)

    def kept_file(self, about: About, name: str) -> Path:
        """Return the path of a run's MEMORY, or of one of its files of pictures."""
        return self.path / "geodamage_project" / _run_name(about) / name

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the folder for one command. The system frees the lock however the command ends."""
        check_path(self.path.resolve() / GEOPACKAGE)
        with writing(self.path):
            self._work.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self._work / "lock", timeout=0).acquire()
            except Timeout as error:
                raise OutputError(
                    f"{self.path}: another geodamage command is writing here. Wait, or choose "
                    "another -o."
                ) from error
            with lock:
                self._upgrade()
                yield

    # Reading

    def results(self) -> DamageMap:
        """Return the map as the model made it."""
        with open_map(self.geopackage) as stored:
            return stored.results()

    def last_map(self) -> LastMap | None:
        """Return what a new run can reuse, if the folder holds a map."""
        if not self.geopackage.exists():
            return None

        def result(name: str) -> gpd.GeoDataFrame | None:
            with open_map(self.geopackage) as stored:
                return stored.result(name)

        with open_map(self.geopackage) as stored:
            scenes = stored.result("scenes"), stored.result("earlier_scenes")
        memory = self.memory(stored.about)
        if self._is_refitted(stored.about):
            options = {**memory.options, "model": str(self.model_folder.absolute())}
            memory = replace(memory, options=options)
        return LastMap(str(self.path), stored.about, memory, *scenes, result)

    def exports(self) -> list[Export]:
        """Return the kinds of export that the folder was last given."""
        if not self.geopackage.exists():
            return []
        with suppress(LockedError), open_map(self.geopackage) as stored:
            return stored.about.exports
        return []  # the result will go to a stand-in, which has none

    def exported(self, kind: Export) -> list[str]:
        """Return the files that the folder holds under the names of an export."""
        return self._matching(export_names(kind))

    def district_pages(self) -> list[str]:
        """Return the pages that the folder holds beside its map.html."""
        return self._matching([DISTRICT_PAGES])

    def _matching(self, patterns: Sequence[str]) -> list[str]:
        paths = (path for pattern in patterns for path in self.path.glob(pattern))
        return [path.relative_to(self.path).as_posix() for path in paths]

    def memory(self, about: About) -> Memory:
        """Return where a run's inputs are, and the options that it was given."""
        path = self.kept_file(about, MEMORY)
        return Memory.load(path, self.path) if path.exists() else old_memory(self.path, about)

    def imagery(
        self, results: DamageMap, paths: Sequence[str] = (), near: shapely.Geometry | None = None
    ) -> Imagery | None:
        """Open a map's scenes again, from where they were or from paths, if they are the same.

        With `near`, only those that graded some of that ground are opened, which is far quicker.
        """
        files = self.memory(results.about).scene_files
        rows = results.scenes
        assert rows is not None
        crs = rows.crs.to_string()
        if paths:
            _, bands, assume_crs = files[0] if files else (None, None, None)
            given, _ = open_scenes(paths, bands, assume_crs, crs)
            rows = with_old_signatures(rows, results.about, given, crs)
            if not any(recognised(rows, given)):
                return None
            files = [SceneFiles(tuple(paths), bands, assume_crs), *files]
        if near is not None:
            rows = rows[rows.intersects(near)]
        scenes = reopen_scenes(rows, files, near)
        missing = np.array([scene is None for scene in scenes])
        if rows.empty or (missing & ~rows.is_empty).any():  # one that graded nothing is not missed
            return None
        return as_imagery(list(filter(None, scenes)), crs)

    def earlier_imagery(self, results: DamageMap) -> Imagery | None:
        """Open a map's scenes from before the earthquake, if it had any and they are the same."""
        rows = results.earlier_scenes
        if rows is None:
            return None
        scenes = reopen_scenes(rows, self.memory(results.about).scene_files)
        return as_imagery(list(filter(None, scenes)), rows.crs.to_string()) if all(scenes) else None

    def history(
        self, results: DamageMap, imagery: Imagery | None, given: Log | None = None
    ) -> History:
        """Return every label, with the edits saved since the last command, and any given now."""
        with ExitStack() as stack:
            maps = [stack.enter_context(open_map(path)) for path in self.geopackages]
            return gather_history(maps, results, lambda: imagery, given)

    def read_labels(
        self, sources: Sources, results: DamageMap, region: Region, vocabulary: Vocabulary
    ) -> Log | None:
        """Return the labels in colleagues' maps, files or tables, for `save` to take in."""
        listed = [sources] if isinstance(sources, Given) else list(sources or ())
        if not listed:
            return None
        known = Log.empty(region.crs)
        register = no_sites(region.crs)
        for path in reversed(self.geopackages):
            with open_map(path) as stored:
                history = stored.recorded_history()
            known = known.with_questions(history.log.questions).with_reports(history.log.reports)
            register = history.register
        if register.empty:  # the map has not yet been saved with one
            register = results.collapses.assign(shown=True, image_id=results.about.image_id)

        given = Log.empty(region.crs)
        now = pd.Timestamp.now("UTC")
        tables = []
        for source in listed:
            if isinstance(source, str | Path) and not vocabulary.column and is_map(Path(source)):
                log = read_colleagues_log(Path(source))
            else:
                log = import_labels(source, results, known, register, region, vocabulary)
            given = given.with_images(log.images).with_questions(log.questions)
            given = given.with_reports(log.reports.assign(received=now))
            tables.append(log.labels.to_crs(region.crs))
        return replace(given, labels=pd.concat(tables, ignore_index=True))

    # Writing

    def remember(self, about: About, memory: Memory) -> None:
        """Keep where a run's inputs are, and the options that it was given."""
        memory.save(self.kept_file(about, MEMORY), self.path)

    def save(
        self,
        results: DamageMap,
        draw: Callable[[DamageMap], Outputs],
        imagery: Imagery | None,
        given: Log | None = None,
        adoption: Adoption | None = None,
    ) -> DamageMap:
        """Apply the folder's history to the results, write every output, and return the map.

        Args:
            results: The model's.
            draw: Makes the outputs of the map that is shown.
            imagery: That of the results, if it is open. Else it is opened only if it is needed.
            given: Labels and questions to add to the log.
            adoption: What else a merged folder takes from its towns.
        """

        def compose(maps: Sequence[StoredMap]) -> tuple[Edition, Outputs]:
            history = gather_history(maps, results, lambda: imagery or self.imagery(results), given)
            edition = next_edition(results, history, maps, adoption)
            return edition, draw(edition.shown)

        with self._staging() as staged:
            shown = save_map(self.path, staged, compose)
        self._tidy(shown.about)
        return shown

    def save_first_look(self, name: str, files: Mapping[str, bytes]) -> Path:
        """Write a district's pages, which last until the run ends. Returns their folder."""
        folder = self._work / FIRST_LOOKS / name
        for file, content in files.items():
            with atomic_write(folder / file) as partial:
                partial.write_bytes(content)
        return folder

    def remove_first_looks(self) -> None:
        """Delete those pages. A run that was refused may have drawn them from the wrong image."""
        shutil.rmtree(self._work / FIRST_LOOKS, ignore_errors=True)

    def save_model(self, model: Model) -> None:
        """Make a model from `refit` the folder's own. No other that has learned is deleted."""
        folder = self.model_folder
        new = model.card.training["refit"]
        old = _refit_facts(folder)
        if old and old["labels"] and not new["labels"]:
            return
        with self._staging() as staged:
            save_model(model, staged / "new")
            if old and (not old["labels"] or old.get("run") == new["run"]):
                rename(folder, staged / "old")
            elif folder.exists():
                rename(folder, free_name(folder.with_suffix(f".kept{n}") for n in count(1)))
            rename(staged / "new", folder)

    @property
    def _work(self) -> Path:
        return self.path / "geodamage_work"

    @property
    def geopackages(self) -> list[Path]:
        """Every file that can hold the analyst's labels."""
        return geopackages_in(self.path)

    def _is_refitted(self, about: About) -> bool:
        """Say whether a map was graded again by the model that `refit` saved in this folder."""
        facts = _refit_facts(self.model_folder)
        if not (facts and facts["labels"]):
            return False
        return bool(facts.get("run") == about.run and facts["name"] == about.model)

    def _staging(self) -> AbstractContextManager[Path]:
        """Lend an empty folder on the same disk as the outputs."""
        return scratch_folder(self._work / "staged")

    def _upgrade(self) -> None:
        """Bring the files beside a GeoPackage of an earlier format to today's places and forms."""
        if (
            not self.geopackage.exists()
            or (facts := read_facts(self.geopackage))["format"] == FORMAT
        ):
            return
        with open_map(self.geopackage) as stored:
            about = stored.about
            blocks = stored.result("blocks")
        assert blocks is not None
        if not self.kept_file(about, MEMORY).exists():
            pictures, close_ups = old_pictures(self.path, about, blocks.crs)
            save_pictures(pictures, self.kept_file(about, PICTURES))
            save_pictures(close_ups, self.kept_file(about, CLOSE_UPS))
            upgrade_run(self.run(about), facts, blocks.crs)
            self.remember(about, old_memory(self.path, about))

    def _tidy(self, about: About) -> None:
        """Delete what the saved map does not rest on."""
        run = self.run(about)
        run.tidy()
        keep_only(self._work, ["lock", run.folder.name, self.cover_store.folder.name])
        keep_only(self.kept_file(about, "").parent, [_run_name(about)])


def _run_name(about: About) -> str:
    return f"run-{int(about.run, 16):x}"  # as a number, it cannot name another folder


def _refit_facts(model_folder: Path) -> dict[str, Any] | None:
    """Return a model's name and what `refit` noted in its card, if `refit` wrote it."""
    try:
        card = json.loads((model_folder / CARD).read_bytes())
        return dict(card["training"]["refit"], name=card["name"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
