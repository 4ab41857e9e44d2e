import csv
import json

import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from sre import Cost, Detection
from sre.cli import main


def draw_trials(seed):
    """Return scores, often with many ties, and their labels."""
    rng = np.random.default_rng(seed)
    is_target = np.r_[True, False, rng.random(rng.integers(60)) < rng.random()]
    scores = rng.normal(size=len(is_target)) + rng.uniform(-1, 3) * is_target
    return scores.round(rng.integers(3)), is_target


def compute_literal_rates(scores, is_target):
    thresholds = [*np.unique(scores), np.inf]
    misses = np.array([np.mean(scores[is_target] < threshold) for threshold in thresholds])
    return misses, np.array([np.mean(scores[~is_target] >= threshold) for threshold in thresholds])


@pytest.mark.parametrize("seed", range(60))
def test_detection_metrics_match_definitions(seed):
    scores, is_target = draw_trials(seed)
    detection = Detection.of(scores, is_target)
    (misses, false_alarms) = compute_literal_rates(scores, is_target)
    assert detection.eer() == pytest.approx(np.interp(0, misses - false_alarms, misses))
    for cost in Cost(), Cost(1, 1, 0.5), Cost(1, 1, 0.99):
        best = detection.best(cost)
        assert best.dcf == pytest.approx(np.min(np.dot(cost.weights, [misses, false_alarms])))
        assert best.miss == np.mean(scores[is_target] < best.threshold)

    # The hull's EER is the maximum over priors of the minimum Bayes error.
    priors = np.linspace(0, 1, 20_001)[:, None]
    bayes = np.min(priors * misses + (1 - priors) * false_alarms, axis=1)
    assert detection.eer_rocch() == pytest.approx(bayes.max(), abs=1e-4)

    weights = np.where(is_target, 0.5 / is_target.sum(), 0.5 / (~is_target).sum())
    posteriors = IsotonicRegression().fit_transform(scores, is_target, sample_weight=weights)
    bits = -np.log2(np.where(is_target, posteriors, 1 - posteriors))
    assert detection.min_cllr() == pytest.approx(weights @ bits, abs=1e-9)
    bits = np.log2(1 + np.exp(np.where(is_target, -scores, scores)))
    assert detection.cllr() == pytest.approx(weights @ bits)

    order = np.random.default_rng(seed).permutation(len(scores))
    assert Detection.of(scores[order], is_target[order]).summary() == detection.summary()


def test_best_millions_of_scores(rng):
    is_target = rng.random(2_200_000) < 0.1
    scores = rng.normal(size=len(is_target)) + 3 * is_target
    ordered = is_target[np.argsort(scores)]
    misses = np.cumsum(ordered) / ordered.sum()
    rejected = np.cumsum(~ordered) / (~ordered).sum()
    min_dcf = np.min(0.1 * misses + 0.99 * (1 - rejected))
    assert Detection.of(scores, is_target).best().dcf == pytest.approx(min_dcf, rel=1e-12)


def test_summary_separated_and_tied_scores():
    separated = Detection.of([1, 2, 3, 4], [0, 0, 1, 1]).summary()
    assert [separated[key] for key in ("eer", "min_dcf", "min_cllr", "threshold")] == [0, 0, 0, 2.5]
    tied = Detection.of([1, 1, 1, 1], [0, 1, 0, 1]).summary()
    assert [tied[key] for key in ("eer", "eer_rocch", "min_dcf_norm")] == [0.5, 0.5, 1]


@pytest.mark.parametrize(
    "trials",
    [
        ([1, 2], [1, 1]),
        ([1, np.nan], [1, 0]),
        ([1, np.nan, 0], [1, 0, 0]),
        ([1, 0, np.inf], [1, 0, 0]),
        ([], []),
        ([1, 2], [1, -1]),
        ([1, 2, 3], [1, 0]),
    ],
)
def test_detection_rejects_invalid_inputs(trials):
    with pytest.raises(ValueError, match=r"[Ll]abels|finite"):
        Detection.of(*trials)


def test_sre_eval_matches_reference_metrics(shared_data, capsys):
    directory = shared_data / "scores"
    rows = list(
        csv.DictReader((directory / "expected.tsv").read_text().splitlines(), delimiter="\t")
    )
    assert len(rows) == 5
    costs = {
        "sre08": "10_1_0.01",
        "1,1,0.01": "1_1_0.01",
        "voxsrc": "1_1_0.05",
        "sre10": "1_1_0.001",
    }
    for row in rows:
        files = sorted(map(str, directory.glob(row["set"] + "*")))
        for cost, column in costs.items():
            assert main(["eval", *files, "--json", "--drop-invalid", "--cost", cost]) == 0
            metrics = json.loads(capsys.readouterr().out)
            names = {"eer": "eer_interpolated", "min_dcf_norm": f"mindcf_norm_{column}"}
            names |= {"min_dcf": "mindcf_raw_10_1_0.01"} if cost == "sre08" else {}
            names |= {n: n for n in ("targets", "nontargets", "eer_rocch", "cllr", "min_cllr")}
            for key, reference_key in names.items():
                assert metrics[key] == pytest.approx(float(row[reference_key]), abs=1e-7), row[
                    "set"
                ]


def test_sre_eval_prints_cost_and_writes_plot(tmp_path, capsys):
    (tmp_path / "$\\x$.txt").write_text("1 2.5\n1 0.1\n-1 0.3\n-1 -1.5\n")
    assert main(["eval", str(tmp_path / "$\\x$.txt"), "--out", str(tmp_path / "out")]) == 0
    assert "Cmiss 10, Cfa 1, Ptarget 0.01" in capsys.readouterr().out
    assert (tmp_path / "out/det.png").read_bytes().startswith(b"\x89PNG")


def test_bayes_errors_match_normalised_dcf(rng):
    is_target = rng.random(300) < 0.3
    detection = Detection.of((rng.normal(size=300) + 2 * is_target).round(1), is_target)
    log_odds = np.linspace(-6.03, 4.03, 10)
    costs = [Cost(1, 1, 1 / (1 + np.exp(-value))) for value in log_odds]
    expected = [
        [detection.summary(c)[name] for c in costs] for name in ("act_dcf_norm", "min_dcf_norm")
    ]
    np.testing.assert_allclose(detection.bayes_errors(log_odds), expected, atol=1e-9)
