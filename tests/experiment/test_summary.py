import re

import numpy as np
import pandas as pd
import pytest

from sre.pipeline.definition.experiment import ExperimentConfig
from tests.figures import draw_and_check_layout, get_legend_labels


def test_sweep_paired_differences_match_single_run(runner):
    directory = runner.run("-m", "rank=10,2", "systems=[gmm_ubm,eigenchannel]")
    summary = pd.read_csv(directory / "summary.csv")
    assert summary["rank"].tolist() == [2] * 4 + [10] * 4
    assert summary["own_rank"].tolist() == [0, 2, 0, 2, 0, 10, 0, 10]
    pairs = pd.read_csv(directory / "comparisons.csv")
    pairs = pairs.query("system == baseline == 'eigenchannel'")
    assert pairs[["run", "baseline_run"]].to_numpy().tolist() == [["rank=10", "rank=2"]] * 2

    overrides = "system.wide={type:eigenchannel,rank:10}", "rank=2", "systems=[eigenchannel,wide]"
    expected = pd.read_csv(runner.run(*overrides, "name=both") / "comparisons.csv").select_dtypes(
        float
    )
    assert expected["eer_high"].any()
    np.testing.assert_allclose(pairs[list(expected)], expected, atol=1e-12)
    assert f"{100 * pairs['eer_high'].iloc[1]:+.2f})" in (directory / "report.html").read_text()


@pytest.mark.parametrize("overrides", [[], ["rank=1,2"]])
def test_sweep_over_seeds_reports_mean_and_std(runner, overrides):
    directory = runner.run("-m", "seed=0,1", *overrides)
    keys = ["rank", "set"] if overrides else ["set"]
    expected = pd.read_csv(directory / "summary.csv").groupby(keys)["min_dcf"].agg(["mean", "std"])
    seeds = pd.read_csv(directory / "seeds.csv").set_index(keys)
    assert expected["std"].any()
    np.testing.assert_allclose(seeds[["min_dcf_mean", "min_dcf_std"]], expected, atol=1e-12)
    for mean, std in 100 * expected.to_numpy():
        assert f"{mean:.2f} ± {std:.2f}" in (directory / "summary.md").read_text()
    draw_and_check_layout(runner.plots[-1])
    if overrides:
        differences = pd.read_csv(directory / "comparisons.csv")["min_dcf"]
        np.testing.assert_allclose(differences, expected["mean"][2] - expected["mean"][1])


def test_sweep_over_two_keys_plots_curve_per_second_value(runner):
    runner.run("-m", "cohort.size=10,null,6", "relevance=16,8", "norms=[t]")
    figure = draw_and_check_layout(runner.plots[-1])
    assert get_legend_labels(figure) == ["relevance=8", "relevance=16"]
    axes = figure.axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()][::-1] == ["6", "10", "null"]
    assert [len(line.get_xdata()) for line in axes.lines] == [2, 1, 2, 1]  # null is not joined


def test_sweep_over_condition_labels_axis(runner):
    runner.run("-m", "condition.snr=10,null")
    axes = draw_and_check_layout(runner.plots[-1]).axes[0]
    assert axes.get_xlabel() == "SNR (dB)"
    assert {label.get_text() for label in axes.get_xticklabels()} == {"10", "clean"}


@pytest.mark.parametrize(
    ("override", "pair_count"),
    [("systems=gmm_ubm,cosine", 2), ("cost=sre08,sre10", 0), ("corpus.development=dev,null", 2)],
)
def test_sweep_pairs_only_runs_with_same_trials_and_cost(runner, override, pair_count):
    directory = runner.run("-m", override)
    assert sum(len(pd.read_csv(path)) for path in directory.glob("comparisons.csv")) == pair_count
    assert ("different costs" in (directory / "summary.md").read_text()) == (not pair_count)
    draw_and_check_layout(runner.plots[-1])


def test_sweep_over_categories_has_table_per_set_with_conditions(runner, monkeypatch):
    texts = {"model": "", "hybrid": "tests: 3 s of speech", "feature": "tests: babble at 10 dB"}
    text = property(lambda experiment: texts[experiment.settings.compensation])
    monkeypatch.setattr(ExperimentConfig, "condition_text", text)
    systems = "systems=[gmm_ubm,eigenchannel]"
    directory = runner.run("-m", f"compensation={','.join(texts)}", systems)
    summary = pd.read_csv(directory / "summary.csv").fillna("")
    assert dict(zip(summary["compensation"], summary["condition_text"], strict=True)) == texts
    for (_, value), rows in summary.groupby(["set", "compensation"]):
        metrics = 100 * rows[["min_dcf", "eer", "act_dcf"]].to_numpy().ravel()
        row = " | ".join([value, *(f"{metric:.2f}" for metric in metrics)])
        assert f"| {row} |" in (directory / "summary.md").read_text()
    for name in ("summary.md", "summary.tex", "report.html"):
        assert "hybrid (tests: 3 s of speech)" in (directory / name).read_text()
    det = draw_and_check_layout(runner.plots[-2])
    assert [axes.get_title() for axes in det.axes] == [f"eval: compensation={v}" for v in texts]
    assert get_legend_labels(det) == ["gmm_ubm", "eigenchannel"]
    latex = (directory / "report_tables/intervals-eval.tex").read_text()
    for value, rows in summary.query("set == 'eval'").groupby("compensation"):
        [line] = re.findall(f"^{value} & (.*)", latex, re.M)
        eers = (100 * rows["eer"]).round(2)
        for cell, eer, low in zip(line.split(" & ")[1::2], eers, rows["eer_low"], strict=True):
            assert f"{eer:.2f} ({100 * low:.2f}--" in cell
            assert ("textbf" in cell) == (eer < eers.max())
    assert "textbf" in latex
    differences = pd.read_csv(directory / "report_tables/system-differences-eval.csv")
    assert differences["setting"].tolist() == [f"compensation={value}" for value in texts]
    assert set(differences["baseline"]) == {"gmm_ubm"}
    figure = draw_and_check_layout(runner.plots[-1])
    assert "hybrid (tests: 3 s of speech)" in " ".join(runner.plots[-1].caption)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(texts)
    assert len(figure.axes) == 6
    assert {line.get_linestyle() for axes in figure.axes for line in axes.lines} == {"None"}

    runner.plots.clear()
    directory = runner.run("-m", "rank=1,2", systems, "name=shared")
    condition_note = "Condition: tests: 3 s of speech."
    run_directory = directory.with_name("shared_rank-1")
    assert all(condition_note in plot.caption for plot in runner.plots)
    for path, start in {
        directory / "summary.md": "### ",
        run_directory / "results.md": "### ",
        run_directory / "results.tex": r"\caption",
        run_directory / "report.html": "<table>",
    }.items():
        tables = path.read_text().split(start)[1:]
        assert [table.count(condition_note) for table in tables] == [1] * max(1, len(tables))


def test_sweep_warning_of_some_runs_names_those_runs(runner):
    text = (
        runner.run("-m", "sizes.small.relevance=8", "corpus.scale=small,full") / "summary.md"
    ).read_text()
    assert "With corpus.scale=small: The recipe's smaller settings" in text
