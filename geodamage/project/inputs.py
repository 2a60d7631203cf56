"""What an output folder remembers of its inputs, and how the next run reuses them.

Paths are kept apart from the GeoPackage, which is passed on. No input's URL is ever kept, because
any part of one can be a token. Nor is `--bbox`, which is for trying a small area.
"""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import geopandas as gpd
import numpy as np
import shapely

from geodamage.damage.buildings import BUILDING_COLUMNS
from geodamage.damage.damage_map import BLOCK_COLUMNS, About, Settings
from geodamage.damage.roads import ROAD_COLUMNS
from geodamage.damage.scenes import signatures
from geodamage.errors import InputError
from geodamage.files import atomic_write
from geodamage.imagery.opening import open_scenes
from geodamage.imagery.scene import REMEMBERED, Scene, matching_pairs
from geodamage.models.folder import bundled_names
from geodamage.notes import note, short_list
from geodamage.options import LAYER_OPTIONS, Options
from geodamage.urls import file_name, is_remote
from geodamage.vectors.reading import NAME_ATTRIBUTE, source_name

PLAIN_OPTIONS = (
    "model",
    "stride",
    "threshold",
    "rules",
    "event_date",
    "title",
    "base",
    "assume_crs",
    "allow_ballpark",
    "footprint_shift",
    "label_column",
    "words",
    "storeys",
    "organisation",
    "contact",
)
# These describe one file, and so are reused only with it.
OF_A_LAYER = {"footprint_shift": "footprints", "label_column": "reference", "words": "reference"}
# For a layer whose file is gone: the map's own layer that holds it, and the columns that we added.
IN_THE_MAP = {
    "roads": ("roads", ROAD_COLUMNS),
    "admin": ("admin", ["unit"]),
    "blocks": ("blocks", BLOCK_COLUMNS),
    "footprints": ("buildings", BUILDING_COLUMNS),
    "reference": ("reference", ["mapped", "agrees", "learned"]),
    "sectors": ("sectors", []),
    "population": ("population", []),
    "facilities": ("facilities", []),
}
OptionsT = TypeVar("OptionsT", bound=Options)


class SceneFiles(NamedTuple):
    """What it takes to open some scenes again."""

    paths: tuple[str, ...]
    bands: tuple[int, ...] | None
    assume_crs: str | None


@dataclass(frozen=True)
class Memory:
    """What a folder knows of its inputs beyond its GeoPackage. Paths are whole in memory."""

    scene_files: Sequence[SceneFiles] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    basemap: str | None = None

    def save(self, path: Path, folder: Path) -> None:
        """Write it with paths as seen from the output folder, so that both can move together."""
        with atomic_write(path) as partial:
            moved = self._with_paths(lambda one: _relative(one, folder))
            partial.write_text(json.dumps(asdict(moved), indent=1))

    @classmethod
    def load(cls, path: Path, folder: Path) -> "Memory":
        """Read what `save` wrote."""
        stored = cls(**json.loads(path.read_bytes()))
        return stored._with_paths(lambda one: os.path.normpath(folder.resolve() / one))

    def with_options(self, given: Mapping[str, Any]) -> "Memory":
        """Return it with some options replaced. One that is None, or a URL, is forgotten."""
        others = {name: value for name, value in self.options.items() if name not in given}
        return replace(self, options=others | storable_options(given))

    def _with_paths(self, change: Callable[[str], str]) -> "Memory":
        scene_files = [
            SceneFiles(tuple(map(change, paths)), bands and tuple(bands), assume_crs)
            for paths, bands, assume_crs in self.scene_files
        ]
        paths = {
            name: change(value) for name, value in self.options.items() if _is_path(name, value)
        }
        return replace(self, scene_files=scene_files, options={**self.options, **paths})


def _is_path(name: str, value: Any) -> bool:
    return name in LAYER_OPTIONS or (name == "model" and value not in bundled_names())


def _relative(path: str, folder: Path) -> str:
    try:
        return os.path.relpath(path, folder.resolve())
    except ValueError:  # Windows has no path from one drive to another
        return path


def storable_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those options that were given and may be remembered, with whole paths."""
    kept = {}
    for name in (*LAYER_OPTIONS, *PLAIN_OPTIONS):
        value: Any = options.get(name)
        if isinstance(value, gpd.GeoDataFrame) or not _is_given(value):
            continue
        if not _is_path(name, value):
            kept[name] = dict(value) if name == "words" else value
        elif not is_remote(str(value)):
            kept[name] = os.path.abspath(value)  # noqa: PTH100 (a link stays a link)
    return kept


def _is_given(value: Any) -> bool:
    return isinstance(value, gpd.GeoDataFrame) or not (
        value is None or value is False or value == {}
    )


def scene_files(scenes: Iterable[Scene]) -> list[SceneFiles]:
    """Return how to open again those of some scenes that are on this machine."""
    found = (SceneFiles(scene.source.files, scene.bands, scene.crs) for scene in scenes)
    return [files for files in dict.fromkeys(found) if not any(map(is_remote, files.paths))]


def reopen_scenes(
    rows: gpd.GeoDataFrame, files: Iterable[SceneFiles], near: shapely.Geometry | None = None
) -> list[Scene | None]:
    """Return the scene of each row of a table, or None where its files are gone or have changed."""
    scenes = []
    for paths, bands, assume_crs in files:
        with suppress(InputError):
            scenes += open_scenes(paths, bands, assume_crs, rows.crs.to_string(), near=near)[0]
    return recognised(rows, scenes)


def recognised(rows: gpd.GeoDataFrame, scenes: Sequence[Scene]) -> list[Scene | None]:
    """Find each row of a table among some scenes, and give that scene what the row says of it."""
    pairs = matching_pairs(signatures(rows), [scene.signature for scene in scenes])
    return [
        replace(
            scenes[pairs[number]],
            name=row.image,
            position=row.position,
            acquired=row.acquired,
            taken=row.taken,
            credit=row.credit,
            graded=row.geometry,
        )
        if number in pairs
        else None
        for number, row in enumerate(rows.itertuples())
    ]


@dataclass(frozen=True)
class LastMap:
    """The map that a folder holds, as far as the next run can reuse it."""

    name: str  # of the folder
    about: About
    memory: Memory
    scenes: gpd.GeoDataFrame
    earlier_scenes: gpd.GeoDataFrame | None  # from before the earthquake
    result: Callable[[str], gpd.GeoDataFrame | None]  # reads one of its layers

    def reuse_options(self, options: OptionsT) -> OptionsT:
        """Fill in the layers and options that were not given again, and say which."""
        about = self.about
        settings = {k: v for k, v in about.settings.items() if v != getattr(Settings(), k)}
        known = {
            **self.memory.options,
            **settings,
            "event_date": about.event_date,
            "title": about.title,
            "storeys": about.storeys,
            "organisation": about.organisation,
            "contact": about.contact,
            "base": about.base,
        }
        reused: dict[str, Any] = {}
        for name in LAYER_OPTIONS:
            if name in about.inputs and _may_reuse(name, options):
                reused[name] = self.layer(name)
        for name in PLAIN_OPTIONS:
            its_file = reused.get(OF_A_LAYER[name]) if name in OF_A_LAYER else ""
            if (
                isinstance(its_file, str)
                and _is_given(known.get(name))
                and _may_reuse(name, options)
            ):
                reused[name] = known[name]
        if reused:
            listed = ", ".join(_as_typed(name, value) for name, value in reused.items())
            first = OF_A_LAYER.get(next(iter(reused)), next(iter(reused))).replace("_", "-")
            note(self.name, f"reused {listed}. To drop one, give the likes of --forget {first}.")
        if isinstance(reused.get("footprints"), gpd.GeoDataFrame):  # these have been moved already
            reused["footprint_shift"] = options.footprint_shift or (0, 0)
        if options.basemap is None:
            reused["basemap"] = self.memory.basemap
        return replace(options, **reused)

    def with_known_dates(self, given: Sequence[Scene], dated: bool) -> list[Scene]:
        """Give a scene that was mapped before its last credit and, unless it is dated now, date."""
        pairs = matching_pairs([scene.signature for scene in given], signatures(self.scenes))
        scenes = list(given)
        for number, row in pairs.items():
            known = self.scenes.iloc[row]
            dates = {} if dated else {"acquired": known.acquired, "taken": known.taken}
            scenes[number] = replace(scenes[number], credit=known.credit, **dates)
        return scenes

    def reuse_scenes(
        self, rows: gpd.GeoDataFrame | None, given: Sequence[Scene], flag: str, crs: str
    ) -> list[Scene]:
        """Open again those scenes of a table that are not among the given ones, and say which."""
        if rows is None:
            return []
        rows = rows.to_crs(crs)
        again = matching_pairs(signatures(rows), [scene.signature for scene in given])
        rows = rows.drop(rows.index[list(again)])
        given_paths = {scene.source.files for scene in given}
        # A file that is given again with other content has replaced its old self.
        replaced = rows.image.isin({scene.name for scene in given})
        files = [one for one in self.memory.scene_files if one.paths not in given_paths]
        found = reopen_scenes(rows, files) if len(rows) else []
        scenes = [replace(one, position=REMEMBERED, graded=None) for one in found if one]
        if scenes:
            names = short_list(list(dict.fromkeys(scene.name for scene in scenes)))
            use = "where the new scenes see nothing" if flag == "scenes" else "as --before"
            note(self.name, f"reused {names} {use}. To drop that, give --forget {flag}.")
        missing = np.array([one is None for one in found], bool)
        if lost := rows.image[missing & ~replaced].unique().tolist():
            note(
                self.name,
                f"cannot reuse {short_list(lost)}, which has moved or changed, or was a URL. To "
                "use it, name it again.",
            )
        return scenes

    def layer(self, name: str) -> str | gpd.GeoDataFrame:
        """Return a layer's file. If that is gone, return the part of it that the map holds."""
        path = self.memory.options.get(name)
        if path and Path(path.partition("::")[0]).exists():
            return str(path)
        layer_name, ours = IN_THE_MAP[name]
        layer = self.result(layer_name)
        assert layer is not None
        layer = layer.drop(columns=ours, errors="ignore")
        layer.attrs = {NAME_ATTRIBUTE: self.about.inputs[name]}
        return layer


def check_not_merged(about: About, folder: str | Path, cure: str) -> None:
    """Refuse a job that needs a run of the network. A merged folder has only its towns' results."""
    if about.towns:
        raise InputError(
            f"{folder}: is merged from {short_list(about.towns)}, and has no image of its own. "
            f"{cure}, such as one of those."
        )


def is_forgotten(name: str, options: Options) -> bool:
    """Say whether `--forget` drops something."""
    return bool({name.replace("_", "-"), "all"} & set(options.forget))


def _may_reuse(name: str, options: Options) -> bool:
    return not _is_given(getattr(options, name)) and not is_forgotten(name, options)


def _as_typed(name: str, value: Any) -> str:
    flag = "--word" if name == "words" else f"--{name.replace('_', '-')}"
    if isinstance(value, gpd.GeoDataFrame):
        return (
            f"{flag} {source_name(value)} (the part that damage.gpkg holds, for want of its file)"
        )
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {word}={meaning}" for word, meaning in value.items())
    if isinstance(value, list):
        return f"{flag} {','.join(map(str, value))}"
    return (
        flag if value is True else f"{flag} {file_name(value) if _is_path(name, value) else value}"
    )
