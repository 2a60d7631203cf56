import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from geodamage.classes import GRADES
from geodamage.validation.accuracy import calibration_error, figures

pairs = st.lists(
    st.tuples(st.sampled_from(GRADES), st.sampled_from([*GRADES, "not_assessed"])), max_size=60
)


@given(pairs)
def test_against_scikit_learn(drawn):
    truth, said = map(np.array, zip(*drawn, *zip(GRADES, GRADES, strict=True), strict=True))
    found = figures(truth, said)
    assert found["kappa"] == pytest.approx(metrics.cohen_kappa_score(truth, said), abs=1e-4)
    assert found["overall_accuracy"] == pytest.approx(metrics.accuracy_score(truth, said), abs=1e-4)
    for key, score in [
        ("producers_accuracy", metrics.recall_score),
        ("users_accuracy", metrics.precision_score),
    ]:
        assert list(found[key].values()) == pytest.approx(
            score(truth, said, labels=GRADES, average=None), abs=1e-4
        )
    worst = np.where(said == "not_assessed", np.where(truth == "slight", "severe", "slight"), said)
    assert found["weighted_kappa"] == pytest.approx(
        metrics.cohen_kappa_score(truth, worst, labels=GRADES, weights="quadratic"), abs=1e-4
    )
    assert found["without_class"] == (said == "not_assessed").sum()


def test_table_7_of_the_cross_conv_transformer_paper():
    names = np.array(["severe", "moderate", "slight", "no_buildings"])
    cells = np.array([[529, 6, 0, 0], [7, 309, 4, 0], [1, 22, 600, 0], [0, 0, 1, 105]])
    said, truth = (names[index.ravel()].repeat(cells.ravel()) for index in np.indices(cells.shape))
    found = figures(truth, said)
    assert found["overall_accuracy"] == 0.9741  # the paper prints 97.61%
    assert found["severe_recall"] == 0.9851
    assert found["kappa"] == pytest.approx(metrics.cohen_kappa_score(truth, said), abs=1e-4)
    # Cohen's large-sample standard error for these cells is 0.0058.
    assert found["kappa_95"] == pytest.approx(
        found["kappa"] + np.array([-1.96, 1.96]) * 0.0058, abs=0.002
    )


def test_kappa_of_one_class_is_undefined():
    assert figures(["slight"] * 4, ["slight"] * 4)["kappa"] is None


def test_calibration_error():
    assert calibration_error(
        np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 0, 1, 0])
    ) == pytest.approx(0.25)
