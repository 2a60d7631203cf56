"""What a run keeps, so that `refit` and `explain` need no new pass over the image."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geodamage.damage.assessment import Measurements, measure
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.vote import count_on_blocks
from geodamage.errors import OutputError
from geodamage.files import atomic_write, keep_only
from geodamage.inference.store import CoverIndex, CoverStore
from geodamage.models.card import Calibration
from geodamage.models.folder import Model, cover_of, load_model, save_model
from geodamage.validation.cell_update import KeptCover
from geodamage.vectors.geoparquet import read_geoparquet
from geodamage.vectors.layout import Layout, load_layout, save_layout

MODEL = "model"
LAYOUT = "layout"
INDEX = "cover.json"
TILES = "tiles.parquet"  # in place of the last two, for a run that has no cover raster
VECTORS = "vectors.npy"


@dataclass(frozen=True)
class RunStore:
    """One run's folder. Each run has its own, so a killed one spoils no other."""

    folder: Path
    cover_store: CoverStore

    def save(self, model: Model, layout: Layout, index: CoverIndex) -> None:
        """Keep all that `measure` takes."""
        save_model(model, self.folder / MODEL)
        save_layout(layout, self.folder / LAYOUT)
        self.save_index(index, cover_of(model))

    def save_index(self, index: CoverIndex, calibration: Calibration) -> None:
        """Keep the calibration too: a model may have borrowed it, and the lender may change."""
        with atomic_write(self.folder / INDEX) as partial:
            partial.write_text(json.dumps(asdict(index) | {"calibration": asdict(calibration)}))

    def save_tiles(self, tiles: gpd.GeoDataFrame, vectors: NDArray[np.float16]) -> None:
        """Keep what was measured in each tile, for want of a cover raster."""
        tiles.to_parquet(self.folder / TILES)
        np.save(self.folder / VECTORS, vectors)

    def model(self) -> Model:
        """Return the model that the map was first made with."""
        with self._kept():
            return load_model((self.folder / MODEL).resolve(strict=True))

    def cover(self) -> KeptCover | None:
        """Return the cover raster, or None if the run kept only its tiles."""
        if (self.folder / TILES).exists():
            return None
        with self._kept():
            index, calibration = self._index()
            layout = load_layout(self.folder / LAYOUT)
        return KeptCover(self.cover_store.inference(index), layout, calibration)

    def measure(self, results: DamageMap, calibration: Calibration | None = None) -> Measurements:
        """Measure the map again, by its first calibration or another."""
        if kept := self.cover():
            return measure(kept.inference, kept.layout, calibration or kept.calibration)
        blocks = results.blocks
        no_street_ground = pd.Series(False, blocks.index)
        return Measurements(
            blocks=blocks,
            counts=count_on_blocks(blocks, results.collapses, results.buildings, no_street_ground),
            tiles=read_geoparquet(self.folder / TILES),
            vectors=np.load(self.folder / VECTORS),
            collapses=results.collapses,
            buildings=results.buildings,
            unseen=results.unseen,
            heaps=results.heaps,
        )

    def tidy(self) -> None:
        """Delete what the run does not rest on."""
        keep_only(self.folder, [MODEL, LAYOUT, INDEX, TILES, VECTORS])
        with suppress(OutputError), self._kept():
            index, _ = self._index()
            self.cover_store.keep_only(index.files)

    def _index(self) -> tuple[CoverIndex, Calibration]:
        stored = json.loads((self.folder / INDEX).read_bytes())
        calibration = Calibration(**stored.pop("calibration"))
        return CoverIndex(**stored), calibration

    @contextmanager
    def _kept(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError) as error:
            raise OutputError(
                f"{self.folder.parent}: the features kept by `map` are gone. Run map again; it "
                "keeps your labels."
            ) from error
