"""The sample's design and its interval, on made-up towns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geodamage.validation.estimator import Sample, interval, total
from geodamage.validation.sampling import asking_order, stratify


def answered(strata, counts, seed, size=100):
    asked = asking_order(strata, seed)[:size]
    return Sample(strata[asked], np.bincount(strata), *[counts[asked].astype(float)] * 3)


@pytest.mark.parametrize("share", [0.01, 0.2, 0.97])
@pytest.mark.parametrize("model", ["good", "backwards"])
def test_the_interval_holds_however_wrong_the_model_is(share, model):
    rng = np.random.default_rng(0)
    weakness = rng.random(2000)
    counts = (weakness + rng.normal(0, 0.2, 2000)).argsort().argsort() >= 2000 * (1 - share)
    strata = stratify((weakness if model == "good" else 1 - weakness) ** 6)
    samples = [answered(strata, counts, seed) for seed in range(300)]
    low, high = np.transpose([interval(sample) for sample in samples])
    assert ((low <= counts.sum()) & (counts.sum() <= high)).mean() >= 0.93
    assert np.mean([total(sample) for sample in samples]) == pytest.approx(counts.sum(), abs=8)


def test_the_total_and_its_spread_are_those_of_the_textbook():
    counts = np.r_[np.ones(100), np.zeros(400), np.ones(400), np.zeros(100)]
    sample = Sample(np.repeat([0, 1], 500), np.array([10_000, 5000]), counts, counts, counts)
    error = np.sqrt((10_000 * 9500 + 5000 * 4500) * 0.16 / 499)
    assert total(sample) == pytest.approx(6000)
    assert interval(sample) == pytest.approx((6000 - 1.96 * error, 6000 + 1.96 * error), abs=35)


def test_districts_add_up_though_all_that_could_not_be_told_lies_in_one():
    counts, east = np.r_[np.ones(20), np.full(20, np.nan)], np.arange(40) >= 20
    sample = Sample(np.zeros(40, int), np.array([400]), counts, counts, counts)
    assert [total(sample, part) for part in (east, ~east, True)] == [200, 200, 400]
    assert interval(sample, east)[0] == 0 and interval(sample, east)[1] > 200


def test_finding_nothing_is_no_certainty_unless_all_was_seen():
    nothing, strata = np.zeros(1000), stratify(np.zeros(1000))
    assert interval(answered(strata, nothing, 0)) == pytest.approx((0, 35), abs=3)
    assert interval(answered(strata, nothing + 1, 0, size=1000)) == (1000, 1000)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=200), st.integers(0, 99))
def test_every_beginning_of_the_order_is_spread_over_the_strata(chances, seed):
    strata = stratify(np.array(chances))
    order, sizes = asking_order(strata, seed), np.bincount(strata)
    assert sorted(order) == list(range(len(chances)))
    for size in range(1, len(order), 7):
        drawn = np.bincount(strata[order[:size]], minlength=len(sizes))
        assert all(drawn[drawn < sizes] >= drawn.max() - 1)


@given(st.lists(st.sampled_from([(0, 0), (0, 0), (1, 1), (0, 3), (np.nan, np.nan)]), min_size=40))
def test_the_interval_holds_the_estimate_and_whatever_a_doubt_may_be(answers):
    least, most = np.array([(0, 0), (1, 1), *answers], float).T
    strata, sizes = np.arange(len(least)) % 2, np.array([900, 300])
    sample = Sample(strata, sizes, least, (least + most) / 2, most)
    low, high = interval(sample)
    assert low <= round(total(sample)) <= high
    for counts in (np.nan_to_num(least), np.nan_to_num(most, nan=1)):
        assert low <= total(Sample(strata, sizes, counts, counts, counts)) <= high
