"""What must hold for any street network."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely.ops import substring

from geodamage.classes import GRADES
from geodamage.damage.assessment import grade
from geodamage.damage.damage_map import Settings
from geodamage.damage.vote import majority
from geodamage.inference.windows import chunks, overlap_weights, windows
from geodamage.project.folder import Project
from geodamage.vectors.blocks import named_blocks, noded, street_blocks
from geodamage.vectors.layout import Layout

ORIGIN = np.array([500_000, 4_000_000])
AREA = shapely.box(*ORIGIN, *(ORIGIN + 600))
NOTHING = np.array([], object)
seeds = st.integers(0, 2**32)


def placed(*lines):
    return shapely.linestrings(np.array(lines, float) + ORIGIN)


def random_streets(rng):
    return placed(*rng.uniform(-100, 700, (rng.integers(1, 25), 2, 2)))


def blocks_of(lines, units=NOTHING):
    return named_blocks(
        gpd.GeoDataFrame(geometry=street_blocks(noded(lines), AREA, units), crs=32634)
    )


@given(seeds, st.booleans())
def test_blocks_cover_the_area_once(seed, with_units):
    rng = np.random.default_rng(seed)
    units = shapely.buffer(shapely.points(ORIGIN + rng.uniform(100, 500, (2, 2))), 200, quad_segs=2)
    blocks = blocks_of(random_streets(rng), units if with_units else NOTHING)
    wanted = AREA & shapely.union_all(units) if with_units else AREA
    assert blocks.is_valid.all() and blocks.block_id.is_unique
    assert blocks.area.sum() == pytest.approx(blocks.union_all().area, abs=0.1)
    assert blocks.intersection(AREA).area.sum() == pytest.approx(wanted.area, abs=5)
    for unit in units if with_units else []:
        assert not (blocks.intersection(unit).area / blocks.area).between(0.001, 0.999).any()


@given(seeds)
def test_shuffling_and_splitting_roads_changes_no_id(seed):
    rng = np.random.default_rng(seed)
    lines = random_streets(rng)
    cuts = rng.uniform(0.1, 0.9, len(lines))
    pieces = [
        substring(line, *span, normalized=True)
        for line, cut in zip(lines, cuts, strict=True)
        for span in ((0, cut), (1, cut))
    ]
    assert (
        blocks_of(rng.permutation(np.array(pieces))).block_id.tolist()
        == blocks_of(lines).block_id.tolist()
    )


@given(seeds, st.sampled_from([224, 200, 160]))
def test_tiles_cover_each_block(seed, stride):
    blocks = blocks_of(random_streets(np.random.default_rng(seed)))[:12]
    shapes, area, covered = blocks.geometry.to_numpy(), blocks.union_all(), np.zeros(len(blocks))
    for chunk in chunks(Layout(blocks.assign(block_id=blocks.index), area, area), stride):
        for window in windows(chunk, np.ones((2000, 2000), bool)):
            covered[chunk.block_ids[window.blocks].astype(int)] += (
                window.masks * overlap_weights(stride)
            ).sum((1, 2)) * 16
    assert covered == pytest.approx(
        shapely.area(shapes), rel=1e-4 if stride == 224 else 0.03, abs=0.1
    )


SQUARE = [
    [(100, 100), (300, 100)],
    [(300, 100), (300, 200)],
    [(300, 200), (100, 200)],
    [(100, 200), (100, 100)],
]


@pytest.mark.parametrize(("gap", "blocks"), [(-5, 2), (0, 2), (1e-9, 2), (3, 2), (12, 1)])
def test_crossings_are_noded_and_small_gaps_closed(gap, blocks):
    found = blocks_of(placed(*SQUARE, [(200, 100 + gap), (200, 200 - gap)]))
    assert (
        found.representative_point()
        .within(shapely.box(*(ORIGIN + 100), *(ORIGIN + np.array([300, 200]))))
        .sum()
        == blocks
    )


def test_a_strip_between_carriageways_joins_a_block():
    assert blocks_of(placed(*SQUARE, [(100, 106), (300, 106)])).area.min() > 2000


def test_a_closed_block_keeps_its_outline_off_the_image():
    ring = np.array([(580, 100), (660, 100), (660, 180), (580, 180), (580, 100)])
    assert pytest.approx(80 * 80) in blocks_of(placed(ring)).area.tolist()
    large = blocks_of(placed((ring - ring[0]) * 2 + (560, 100)))
    assert sorted(
        large[
            large.within(
                shapely.box(*(ORIGIN + np.array([560, 100])), *(ORIGIN + np.array([720, 260])))
            )
        ].area.round()
    ) == [40 * 160, 120 * 160]


@given(st.lists(st.integers(0, 4), min_size=3, max_size=3))
def test_the_majority_wins_and_a_tie_goes_to_the_worse(votes):
    assert (
        majority(pd.DataFrame([votes], columns=GRADES))[0]
        == GRADES[max(range(3), key=lambda i: (votes[i], i))]
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_vote_ignores_the_order_of_tiles(sample, clean, seed):
    with Project.open(sample) as (project, damage_map):
        kept = project.run(damage_map.about)
        model, measured = kept.model(), kept.measure(damage_map)
    order = np.random.default_rng(seed).permutation(len(measured.tiles))
    tiles, vectors = measured.tiles.iloc[order].reset_index(drop=True), measured.vectors[order]
    blocks = grade(replace(measured, tiles=tiles, vectors=vectors), model, Settings()).blocks
    assert blocks.damage.tolist() == clean.damage.tolist()
    assert blocks.votes_severe.tolist() == pytest.approx(clean.votes_severe, abs=0.11)
