"""The sample's design and its interval, on made-up towns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geodamage.validation.sampling import asking_order, stratify
from geodamage.validation.stratified import expected_answers, interval, total
from pipelines import benchmark_review
from pipelines.benchmark_review import as_sample


def answered(strata, counts, seed, size=100):
    asked = asking_order(strata, seed)[:size]
    return as_sample(strata[asked], np.bincount(strata), counts[asked])


@pytest.mark.parametrize("share", [0.01, 0.2, 0.97])
@pytest.mark.parametrize("model", ["good", "backwards"])
def test_the_interval_holds_however_wrong_the_model_is(share, model):
    rng = np.random.default_rng(0)
    weakness = rng.random(2000)
    counts = (weakness + rng.normal(0, 0.2, 2000)).argsort().argsort() >= 2000 * (1 - share)
    chances = (weakness if model == "good" else 1 - weakness) ** 6
    strata = stratify(chances, chances > 0.35)
    samples = [answered(strata, counts, seed) for seed in range(300)]
    low, high = np.transpose([interval(sample) for sample in samples])
    assert ((low <= counts.sum()) & (counts.sum() <= high)).mean() >= 0.93
    assert np.mean([total(sample) for sample in samples]) == pytest.approx(counts.sum(), abs=8)


def test_the_total_and_its_spread_are_those_of_the_textbook():
    counts = np.r_[np.ones(100), np.zeros(400), np.ones(400), np.zeros(100)]
    sample = as_sample(np.repeat([0, 1], 500), np.array([10_000, 5000]), counts)
    error = np.sqrt((10_000 * 9500 + 5000 * 4500) * 0.16 / 499)
    assert total(sample) == pytest.approx(6000)
    assert interval(sample) == pytest.approx((6000 - 1.96 * error, 6000 + 1.96 * error), abs=35)


def test_districts_add_up_though_all_that_could_not_be_told_lies_in_one():
    counts, east = np.r_[np.ones(20), np.full(20, np.nan)], np.arange(40) >= 20
    sample = as_sample(np.zeros(40, int), np.array([400]), counts)
    assert [total(sample, part) for part in (east, ~east, True)] == [200, 200, 400]
    assert interval(sample, east)[0] == 0 and interval(sample, east)[1] > 200


def test_finding_nothing_is_no_certainty_unless_all_was_seen():
    nothing, strata = np.zeros(1000), stratify(np.zeros(1000), np.zeros(1000, bool))
    assert interval(answered(strata, nothing, 0)) == pytest.approx((0, 35), abs=3)
    assert interval(answered(strata, nothing + 1, 0, size=1000)) == (1000, 1000)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=200), st.integers(0, 99))
def test_every_beginning_of_the_order_is_spread_over_the_strata(chances, seed):
    marked = np.array(chances) > 0.35
    strata = stratify(np.array(chances), marked)
    assert not set(strata[marked]) & set(strata[~marked])
    order, sizes = asking_order(strata, seed), np.bincount(strata)
    assert sorted(order) == list(range(len(chances)))
    for size in range(1, len(order), 7):
        drawn = np.bincount(strata[order[:size]], minlength=len(sizes))
        assert all(drawn[drawn < sizes] >= drawn.max() - 1)


@given(st.lists(st.sampled_from([(0, 0), (0, 0), (1, 1), (0, 3), (np.nan, np.nan)]), min_size=40))
def test_the_interval_holds_the_estimate_and_either_side_of_a_dispute(answers):
    least, most = np.array([(0, 0), (1, 1), *answers], float).T
    strata, sizes = np.arange(len(least)) % 2, np.array([900, 300])
    sample = as_sample(strata, sizes, [least, most])
    low, high = interval(sample)
    assert low <= round(total(sample)) <= high
    for counts in (least, most):
        assert low <= round(total(as_sample(strata, sizes, counts))) <= high


def test_a_few_that_cannot_be_told_widen_the_interval_a_little():
    strata, sizes = np.arange(100) % 5, np.array([16_000, 16_000, 16_000, 450, 50])
    counts = ((strata > 2) & (np.arange(100) < 60)).astype(float)
    low, high = interval(as_sample(strata, sizes, counts))
    counts[-5:] = np.nan
    assert high < interval(as_sample(strata, sizes, counts))[1] < 1.2 * high and low > 0


def test_a_small_stratum_that_nobody_could_tell_still_gives_a_count():
    sample = as_sample(np.r_[1, np.zeros(30, int)], np.array([30, 1]), np.r_[np.nan, np.ones(30)])
    assert total(sample) == 30 and interval(sample) == (30, 31)


def test_a_district_is_judged_by_its_size_and_not_by_its_luck():
    drawn = np.arange(2000)
    lucky, unlucky = (drawn < 30) | (drawn > 1800), (drawn > 100) & (drawn <= 1100)
    sample = as_sample(drawn % 2, np.array([9000, 1000]), drawn[:100] % 2)
    assert expected_answers(sample, lucky) < 20 < expected_answers(sample, unlucky)
    assert total(sample, unlucky) == pytest.approx(500)  # its share of the marked outlines


@pytest.fixture
def city(monkeypatch):
    for draws in ("DRAWS", "CITY_DRAWS"):
        monkeypatch.setattr(benchmark_review, draws, 200)
    return benchmark_review.city_figures


@pytest.mark.parametrize("share", [0.002, 0.01, 0.3])
def test_a_large_city_is_counted_however_few_have_collapsed(city, share):
    found = city(share)
    assert found["of them true"] >= 50 and found["zeros"] == 0
    assert min(found["holds"], found["least holds"]) >= 0.93
    assert abs(found["bias"]) < 3 * found["error of bias"]


def test_second_opinions_make_the_interval_allow_for_mistakes(city):
    careless = {"share": 0.01, "answers": 1000, "wrong": (0.01, 0.1)}
    assert city(**careless)["holds"] < 0.5
    assert city(**careless, twice=0.2)["holds"] >= 0.93
