import numpy as np
import pytest

import sre
from sre.scores.calibration import find_outliers, fit_logistic
from tests.corpora.helpers import write_lines


@pytest.mark.parametrize("system_count", [1, 2])
@pytest.mark.parametrize("outlier", [-9999, 9999, -1e30])
@pytest.mark.parametrize("outlier_count", [1, 60, 150, 151, 180, 295])
def test_fit_logistic_excludes_outliers(system_count, outlier, outlier_count, rng):
    is_target = np.arange(1201) < 601
    scores = rng.normal(size=(1201, system_count)) + 3 * is_target[:, None]
    assert not find_outliers(scores, is_target).any()
    expected = fit_logistic(scores[outlier_count:], is_target[outlier_count:])
    scores[:outlier_count, 0] = outlier
    assert fit_logistic(scores, is_target) == expected


@pytest.mark.parametrize("coded_classes", [[True], [False], [True, False]], ids=str)
@pytest.mark.parametrize("code", [-9999, -99, 9999])
@pytest.mark.parametrize("jitter", [0, 0.01])
@pytest.mark.parametrize(("class_size", "code_count"), [(100, 30), (100, 49), (11, 5)])
def test_find_outliers_frequent_error_code(
    coded_classes, code, jitter, class_size, code_count, rng
):
    indices = np.arange(2 * class_size)
    is_target = indices < class_size
    is_code = np.isin(is_target, coded_classes) & (indices % class_size < code_count)
    scores = rng.normal(size=len(indices)) + 2 * is_target
    scores[is_code] = code * rng.normal(1, jitter, is_code.sum())
    np.testing.assert_array_equal(find_outliers(scores, is_target), is_code)


@pytest.mark.parametrize("scale", [1, 5, 20])
def test_find_outliers_keeps_saturated_and_discrete_scores(scale, rng):
    is_target = np.arange(1000) < 300
    llrs = scale * (rng.normal(size=1000) + np.where(is_target, 0.5, -0.5))
    for scores in (np.tanh(llrs), np.sign(llrs), llrs.round(), llrs.clip(-1, 1)):
        assert not find_outliers(scores, is_target).any()


def test_fit_logistic_keeps_ranking_under_moderate_outlier(rng):
    is_target = np.arange(40) < 10
    scores = rng.normal(size=40) + 2 * is_target
    scores[0] = -35
    assert fit_logistic(scores, is_target).weights[0] > 0


@pytest.mark.parametrize(("sign", "first_score"), [(1, -9999), (-1, -3)])
def test_calibrate_reports_outliers_and_negative_weight(sign, first_score, rng, tmp_path):
    labels = np.arange(1, 201) % 2
    scores = sign * (rng.normal(size=200) + 3 * labels)
    scores[0] = first_score
    path = write_lines(tmp_path / "scores", *map("{} {}".format, labels, scores))
    if sign < 0:
        with pytest.raises(sre.InputError, match="weight is negative"):
            sre.calibrate(path)
        return
    calibration = sre.calibrate(path)
    assert calibration.weights[0] > 0
    assert len(calibration.warnings) == 1
