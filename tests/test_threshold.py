"""Which faint rubble counts, on cover maps painted by colour."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from painted import BUNDLED, MODEL, TOWN, box, encoded, laid_out, squares

from geodamage.assess.assessment import assess
from geodamage.assess.settings import Settings
from geodamage.cover.cover_map import counted_shares
from geodamage.cover.threshold import rubble_threshold, tally
from geodamage.models.folder import moved_along_scale

HEAP, BESIDE, FAR = np.s_[100:112, 100:112], np.s_[115:130, 100:130], np.s_[:20, :20]


def counted(usual, *patches):
    """Return the share that counts as rubble in a town of roofs, each with this chance of it."""
    chance = np.full((224, 224), usual, np.float32)
    for cells, value in patches:
        chance[cells] = value
    nothing = np.zeros_like(chance)
    probabilities, calibration = (
        np.stack([nothing, 1 - chance, chance, nothing]),
        BUNDLED.card.cover,
    )
    alone = tally(probabilities, 1 - nothing, 0, 896)
    threshold = rubble_threshold([alone], (0, 0, 896, 896), calibration)
    return counted_shares(probabilities, threshold, calibration)[1]


def test_faint_rubble_counts_beside_ruins_that_the_network_is_half_sure_of():
    assert counted(0.01, (BESIDE, 0.1))[BESIDE].max() < 0.1
    assert counted(0.01, (BESIDE, 0.1), (np.s_[80:112, 80:130], 0.5))[BESIDE].min() > 0.7


def test_the_fringe_of_a_sure_heap_does_not_count():
    shares = counted(0.003, (BESIDE, 0.1), (np.s_[90:112, 90:130], 0.95))
    assert shares[BESIDE].max() < 0.2 and shares[HEAP].min() > 0.95


@pytest.mark.parametrize("usual", [0.03, 0.06, 0.09])
def test_roofs_that_all_look_a_little_like_rubble_stand_even_around_a_ruin(usual):
    shares = counted(usual, (np.s_[90:112, 90:130], 0.6))
    assert shares[FAR].max() < 0.4 and shares[BESIDE].max() < 0.4 and shares[HEAP].min() > 0.9


def test_a_town_that_fell_whole_is_not_taken_for_its_own_usual_look():
    assert all(counted(chance).min() > 0.5 for chance in np.arange(0.2, 1, 0.05))


def test_the_papers_rules_take_the_heads_lean_off():
    layout = laid_out(squares(56))
    chunks = list(encoded(layout, [(TOWN, (0, 0, 255)), (box(0, 0, 112, 112), (255, 0, 0))]))
    upright = replace(MODEL, card=replace(MODEL.card, lean=0))
    leaning = moved_along_scale(replace(MODEL, card=replace(MODEL.card, lean=2)), -2)

    def severe(model, rules):
        return assess(chunks, layout, model, Settings(rules=rules)).tiles.p_severe.to_numpy()

    assert severe(leaning, "paper") == pytest.approx(severe(upright, "default"), rel=1e-3)
    assert (severe(leaning, "default") < severe(upright, "default")).all()


def faint_town(east, north, only=np.s_[:], stride=224):
    """Return the rates of a row of faintly marked blocks, which leads away from plainer ruins."""

    def moved(x0, y0, x1, y1):
        return box(x0 + east, y0 + north, x1 + east, y1 + north)

    row = [moved(x, 0, x + 56, 56) for x in range(0, 560, 56)]
    image, mapped = moved(-560, -448, 1008, 448), row[only]
    layout = laid_out(mapped, area=shapely.union_all(mapped), image=image)
    painted = [(image, (1, 0, 254)), (moved(-168, -56, -56, 112), (128, 0, 127))]
    painted += [(block, (26, 0, 229)) for block in row]
    found = assess(encoded(layout, painted, stride), layout, BUNDLED, Settings(stride))
    return found.blocks.damage_rate[np.argsort(found.blocks.centroid.x.to_numpy())].to_numpy()


@settings(max_examples=6)
@given(st.integers(0, 15), st.integers(0, 15), st.sampled_from([224, 168]))
def test_rates_do_not_hang_on_where_chunks_meet(east, north, stride):
    rates = faint_town(0, 0)
    assert rates[0] > 0.7 and rates[-1] < 0.1
    assert faint_town(56 * east, 56 * north, stride=stride) == pytest.approx(rates, abs=0.08)


def test_a_block_mapped_alone_keeps_the_rate_that_it_has_among_the_others():
    assert faint_town(0, 0, np.s_[:1])[0] == pytest.approx(faint_town(0, 0)[0], abs=0.03)


def test_a_small_image_of_a_faintly_ruined_quarter_is_not_outweighed_by_what_it_does_not_show():
    image = box(0, 0, 112, 112)
    layout = laid_out([box(56, 0, 112, 112)], area=image, image=image)
    painted = [(image, (1, 0, 254)), (box(0, 0, 32, 56), (100, 0, 155))]
    chunks = encoded(layout, [*painted, (box(56, 0, 112, 112), (26, 0, 229))])
    assert assess(chunks, layout, BUNDLED, Settings()).blocks.damage_rate[0] > 0.7
