"""Workers measure a few partitions each. Their findings must join into the map of one piece."""

import pickle
import shutil
from dataclasses import replace
from itertools import pairwise

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from painted import CALIBRATION, CLOUD, CRS, ROOF, RUBBLE, box, encoded, laid_out, placed

from geodamage.damage.assessment import join_findings, measure, measure_partitions
from geodamage.damage.partitions import batch_of
from geodamage.inference.cover_raster import as_geotiff
from geodamage.inference.store import CoverIndex, CoverStore, stored_path
from geodamage.inference.windows import place_of

GROUND = box(0, 0, 2240, 224)  # four columns of two chunks
BORDERS = (112, 1008, 1904)


def stored(store, layout, painted, before):
    index = CoverIndex(224)

    def save(paths, view, content, suffix):
        place = place_of((view.cover.west, view.cover.north))
        paths[place] = stored_path(f"map/{place}", content, suffix)
        store.save(paths[place], content)

    for view in encoded(layout, painted):
        save(index.cover, view, as_geotiff(view.cover, f"EPSG:{CRS}"), ".tif")
        save(index.tiles, view, view.tiles.to_bytes(), ".tiles")
    first_column = box(0, 0, 100, 224)
    for view in encoded(replace(layout, image=first_column), before):
        save(index.before, view, as_geotiff(view.cover, f"EPSG:{CRS}"), ".tif")
    return index


@pytest.mark.parametrize(("seed", "learned"), [(0, None), (1, [0.5, 1, 0])])
def test_batches_of_any_length_need_no_disk_and_give_the_same_layers(tmp_path, seed, learned):
    rng = np.random.default_rng(seed)
    corners = (
        np.c_[rng.choice(BORDERS, 150), np.full(150, 112)] + rng.integers(-26, 20, (150, 2)) * 4
    )
    houses = [box(*corner, *(corner + rng.integers(2, 7, 2) * 4)) for corner in corners]
    colours = rng.choice([ROOF, RUBBLE, CLOUD], len(houses)).tolist()
    streets = placed(shapely.linestrings([[(0, y), (2240, y)] for y in (60, 110)]))
    layout = laid_out(
        [box(x, 0, x + 160, 224) for x in range(0, 2240, 160)],
        area=GROUND,
        image=GROUND - box(980, 90, 1030, 130),
        streets=streets,
        footprints=gpd.GeoDataFrame(geometry=houses, crs=CRS),
    )
    calibration = replace(CALIBRATION, learned=learned)
    store = CoverStore(tmp_path / "store")
    index = stored(store, layout, list(zip(houses, colours, strict=True)), [(GROUND, ROOF)])
    whole = measure(store.inference(index), layout, calibration)
    assert whole.tiles.lost_m2.any()
    assert whole.collapses.overlaps(box(1008, 0, 1904, 224)).any()

    cuts = [0, *np.sort(rng.choice(range(1, 8), 4, replace=False)), 8]
    runs = [index.corners[start:stop] for start, stop in pairwise(cuts)]
    sent = pickle.dumps([batch_of(run, index, store, layout, local=False) for run in runs])
    shutil.rmtree(store.folder)
    findings = [batch.read(measure_partitions, calibration) for batch in pickle.loads(sent)]
    joined = join_findings(findings, layout)

    for name, layer in vars(whole).items():
        if isinstance(layer, pd.DataFrame):
            assert len(layer), name
            pd.testing.assert_frame_equal(getattr(joined, name), layer, check_exact=True)
    assert joined.cover == whole.cover
