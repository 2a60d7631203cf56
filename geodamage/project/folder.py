"""The output folder: where each thing lives, and the lock that keeps two runs apart."""

import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from geodamage.damage.damage_map import About
from geodamage.errors import OutputError
from geodamage.files import scratch_folder, writing
from geodamage.inference.store import ChunkStore
from geodamage.vectors.formats import check_path

WEB_MAP = "map.html"


@dataclass(frozen=True)
class OutputFolder:
    """The names of what a map's folder holds."""

    path: Path

    @classmethod
    def named_by(cls, path: str | Path) -> "OutputFolder":
        """Users name a map by its folder or by its GeoPackage."""
        return cls(Path(path).parent if Path(path).name == "damage.gpkg" else Path(path))

    @property
    def geopackage(self) -> Path:
        return self.path / "damage.gpkg"

    @property
    def stand_ins(self) -> list[Path]:
        """Results that could not go into a locked GeoPackage, oldest first."""
        return sorted(self.path.glob("damage.new*.gpkg"), key=lambda path: (len(path.name), path))

    def next_stand_in(self) -> Path:
        """Return a name that no stand-in has, and that sorts after them all."""
        numbers = [int("0" + re.sub(r"\D", "", path.name)) for path in self.stand_ins]
        return self.path / f"damage.new{max(numbers) + 1 if numbers else ''}.gpkg"

    @property
    def geopackages(self) -> list[Path]:
        """Every file that can hold the analyst's labels."""
        return [path for path in (self.geopackage, *self.stand_ins) if path.exists()]

    def issue(self, number: int) -> Path:
        """Return where a map is kept once one of other imagery has taken its place."""
        return self.path / "issues" / str(int(number))

    @property
    def work(self) -> Path:
        """Ours alone, and safe to delete: `map` makes it again."""
        return self.path / "geodamage_work"

    @property
    def chunks(self) -> ChunkStore:
        return ChunkStore(self.work / "chunks")

    def run_file(self, about: About, name: str) -> Path:
        """Each run keeps its model and pictures apart, so a killed one spoils no other."""
        return self.work / f"run-{int(about.run, 16):x}" / name

    def staging(self) -> AbstractContextManager[Path]:
        """Lend an empty folder on the same disk as the outputs."""
        return scratch_folder(self.work / "staged")

    def tidy(self, about: About) -> None:
        """Delete the work that the published map does not rest on."""
        self.chunks.keep_only([*about.chunks, *about.views])
        for run in self.work.glob("run-*"):
            if run != self.run_file(about, ""):
                shutil.rmtree(run)


@contextmanager
def locked(path: str | Path) -> Iterator[OutputFolder]:
    """Hold the folder for one command. The system frees the lock however the command ends."""
    folder = OutputFolder(Path(path))
    check_path(folder.path.resolve())
    with writing(path):
        folder.work.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder.work / "lock", timeout=0).acquire()
        except Timeout as error:
            raise OutputError(
                f"{path}: another geodamage command is writing here. Wait, or choose another -o."
            ) from error
        with lock:
            yield folder
