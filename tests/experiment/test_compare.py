import json
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sre
from sre.cli import main
from sre.errors import InvalidTrialsError, OutputExistsError
from sre.pipeline.definition.experiment import ExperimentConfig
from sre.scores.bootstrap import SpeakerBootstrap
from sre.scores.calibration import fit_logistic
from tests.conftest import PROJECT_ROOT
from tests.figures import draw_and_check_layout, get_legend_labels

METRIC_COLUMNS = ["eer", "min_dcf", "eer_low", "min_dcf_high", "act_dcf", "min_cllr"]


@pytest.fixture
def trials(tmp_path, monkeypatch, rng):
    """Write two score files and a key to the working directory: 20 speakers, VoxCeleb ids."""
    monkeypatch.chdir(tmp_path)
    models, tests, sessions = np.indices((20, 20, 4)).reshape(3, -1)
    table = pd.DataFrame(
        {"model_speaker": models, "test_speaker": tests, "target": models == tests}
    )
    table["model"] = [f"id{10000 + m}/v/{n}.wav" for m, n in zip(models, sessions, strict=True)]
    table["test"] = [f"id{10000 + t}/w/{n}.wav" for t, n in zip(tests, sessions, strict=True)]
    table["seconds"] = np.array([10, 3, 10, 120])[sessions]
    for name, separation in {"weak": 1.5, "strong": 4}.items():
        table[name] = separation * (
            rng.normal(size=len(table)) + separation * (table["target"] - 0.5)
        )
        write_scores(table.sample(frac=1, random_state=len(name)), f"{name}.txt", name)
    table[["model", "test", "target", "seconds"]].to_csv("key.csv", index=False)
    return table


def write_scores(table, path, *columns):
    table[["model", "test", *columns]].to_csv(path, sep=" ", header=False, index=False)


def run_json_command(capsys, command):
    assert main([*command.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def run_expecting_error(capsys, command):
    assert main(command.split()) == 1
    return capsys.readouterr().err


def test_compare_score_files_match_reference_metrics(trials, tmp_path, capsys):
    command = "compare weak.txt Ours=strong.txt --key key.csv --cost sre08 --cost voxsrc --out out"
    assert main([*command.split(), "--by", "seconds"]) == 0
    stdout = capsys.readouterr().out
    assert "Ours is best" in stdout
    assert stdout.count("Significantly better") == 2
    assert "bootstrap over speakers" in stdout
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names >= {"report.html", "det.png", "det.pdf", "results.md", "results.tex"}

    results = sre.read_results("out")
    bootstrap = SpeakerBootstrap(
        *(trials[c].to_numpy() for c in ("model_speaker", "test_speaker", "target"))
    )
    replicates = [
        bootstrap.compute_replicates(trials[name].to_numpy()) for name in ("weak", "strong")
    ]
    for row, name in enumerate(["weak", "strong"]):
        expected = sre.Detection.of(trials[name], trials["target"]).summary()
        for metric in ("eer", "min_dcf", "act_dcf", "cllr"):
            assert results[metric][row] == pytest.approx(expected[metric])
    [pair] = pd.read_csv("out/comparisons.csv").itertuples()
    assert (pair.system, pair.baseline) == ("Ours", "weak")
    # With this many errors, the paired interval is close to the bootstrap's percentiles.
    percentiles = np.quantile(replicates[1][0] - replicates[0][0], [0.025, 0.975])
    assert [pair.eer_low, pair.eer_high] == pytest.approx(percentiles, abs=0.015)
    breakdown = pd.read_csv("out/breakdown.csv").query("system == 'weak'")
    assert breakdown["value"].tolist() == [3, 10, 120]
    short_trials = trials[trials["seconds"] == 3]
    expected = sre.Detection.of(short_trials["weak"], short_trials["target"]).cllr()
    assert breakdown["calibrated_cllr"].iloc[0] == pytest.approx(expected)
    costs = pd.read_csv("out/costs.csv").set_index(["system", "cost"])
    expected = run_json_command(capsys, "eval weak.txt key.csv --cost voxsrc")["act_dcf_norm"]
    assert costs["act_dcf_norm"]["weak", "voxsrc"] == pytest.approx(expected)


def test_compare_resampling_unit_depends_on_ids_and_utt2spk(trials, capsys):
    expected = sre.compare("weak.txt", key="key.csv").results[METRIC_COLUMNS]
    renamed = trials.assign(**{s: trials[s].str.replace("id", "x") for s in ("model", "test")})
    write_scores(renamed, "plain.txt", "weak", "target")
    ids = pd.concat([renamed["model"], renamed["test"]]).unique()
    with Path("utt2spk").open("w") as file:
        file.writelines(f"{name.removesuffix('.wav')} {name[:6]}\n" for name in ids)
    comparison = sre.compare("plain.txt", utt2spk="utt2spk")
    assert not comparison.warnings
    pd.testing.assert_frame_equal(comparison.results[METRIC_COLUMNS], expected)
    assert "resampled groups of ids" in run_json_command(capsys, "compare plain.txt")["warnings"][0]
    trials[["target", "weak"]].to_csv("bare.txt", sep=" ", header=False, index=False)
    assert run_json_command(capsys, "compare bare.txt")["resampled"] == "single trials"
    assert "has no model and test ids" in run_expecting_error(capsys, "compare plain.txt bare.txt")
    assert "no speaker for 80 tests" in run_expecting_error(
        capsys, "compare weak.txt --key key.csv --utt2spk utt2spk"
    )


def test_compare_rejects_mismatched_trials(trials, capsys):
    write_scores(trials, "all.txt", "weak", "target")
    write_scores(trials[5:], "fewer.txt", "strong", "target")
    write_scores(
        trials.assign(target=trials["target"].shift(1, fill_value=False)),
        "off.txt",
        "weak",
        "target",
    )
    for order in ("all.txt fewer.txt", "fewer.txt all.txt"):
        assert "all.txt has 5 that another lacks" in run_expecting_error(capsys, f"compare {order}")
        shared = run_json_command(capsys, f"compare {order} --drop-invalid")
        assert [row["targets"] for row in shared["results"]] == [76, 76]
        assert "Dropped 5 trials of all" in shared["warnings"][0]
    assert "have no score" in run_expecting_error(capsys, "compare all.txt fewer.txt --key key.csv")
    assert "different labels" in run_expecting_error(capsys, "compare all.txt off.txt")
    assert "Give each once" in run_expecting_error(capsys, "compare all.txt all.txt")
    assert "Did you mean 'all'" in run_expecting_error(capsys, "compare all.txt --baseline al")


def test_compare_overwrites_only_previous_comparison(trials, runner, tmp_path):
    sre.compare(["weak.txt", "strong.txt"], key="key.csv", out="out", curves="strong")
    assert get_legend_labels(draw_and_check_layout(runner.plots[0])) == ["strong"]
    (tmp_path / "out/notes.txt").write_text("mine")
    sre.compare("weak.txt", key="key.csv", by=[], out="out")
    assert not (tmp_path / "out/breakdown.csv").exists()
    assert (tmp_path / "out/notes.txt").exists()
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(OutputExistsError) as error:
        sre.compare("weak.txt", key="key.csv", out=".")
    assert error.value.path.name == "results.csv"
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_compare_experiments_reproduces_metrics_and_lists_settings(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(ExperimentConfig, "condition_text", "tests: 3 s of speech")
    sweep = runner.run("-m", "rank=1,2", "corpus.development=null")
    sweep = shutil.move(runner.exp, tmp_path / "moved") / sweep.relative_to(runner.exp)
    comparison = sre.compare(sweep, resamples=100, out=tmp_path / "out")
    sweep_results = sre.read_results(sweep).sort_values("set", kind="stable")
    np.testing.assert_allclose(
        comparison.results[METRIC_COLUMNS], sweep_results[METRIC_COLUMNS], atol=1e-9
    )
    expected = pd.read_csv(sweep / "comparisons.csv").select_dtypes(float)
    np.testing.assert_allclose(comparison.comparisons[list(expected)], expected, atol=1e-9)
    assert comparison.settings.to_numpy().tolist() == [["rank", "1", "2"]]
    assert set(comparison.breakdown["value"]) == {"m", "f"}
    condition_note = "Condition: tests: 3 s of speech."
    tables = (tmp_path / "out/results.md").read_text()
    assert tables.count(condition_note) == tables.count("### ")
    assert condition_note in runner.plots[-1].caption

    first, second = (sweep.with_name(f"x_rank-{rank}") for rank in (1, 2))
    score_files = {"external": second / "scores/{set}/eigenchannel.none.txt"}
    mixed = sre.compare(first, score_files, resamples=100).comparisons
    np.testing.assert_allclose(mixed[list(expected)], expected, atol=1e-9)
    one_set = sre.compare(
        first, second / "scores/eval/eigenchannel.none.txt", costs=sre.Cost(1, 1, 0.05)
    )
    assert set(one_set.results["set"]) == {"eval"}
    assert "The set dev is left out" in " ".join(one_set.warnings)
    np.testing.assert_allclose(one_set.results["act_dcf"], one_set.costs["act_dcf"])
    assert one_set.results["carried_dcf"].isna().all()
    (tmp_path / "key").write_text(
        "".join((first / "scores/dev/trials.txt").read_text().splitlines(True)[:30])
    )
    keyed_results = sre.compare(first, second, key=tmp_path / "key").results
    assert (keyed_results["targets"] + keyed_results["nontargets"]).tolist() == [30, 30]


@pytest.mark.parametrize("version", [1, 2])
def test_compare_reads_released_formats(tmp_path, version):
    zipfile.ZipFile(PROJECT_ROOT / f"tests/released/format-{version}.zip").extractall(tmp_path)
    [directory] = (path.parent for path in tmp_path.glob("exp/*/*/results.csv"))
    metrics = ["eer", "min_dcf", "act_dcf"] + (["carried_dcf"] if version > 1 else [])
    results = sre.read_results(directory)
    np.testing.assert_allclose(sre.compare(directory).results[metrics], results[metrics])
    stored = pd.read_csv(directory / "results.csv")
    np.testing.assert_allclose(results["act_dcf"], stored["calibrated_dcf"])
    np.testing.assert_allclose(results["carried_dcf"], stored["act_dcf"])


def test_compare_act_dcf_is_equal_for_an_experiment_and_its_llr_files(runner):
    directory = runner.run()
    results = sre.read_results(directory)
    np.testing.assert_allclose(results["act_dcf"], pd.read_csv(directory / "costs.csv")["act_dcf"])
    assert not np.allclose(results["act_dcf"], results["carried_dcf"])
    llr_files = {"llrs": directory / "llrs/{set}/eigenchannel.none.txt"}
    compared = sre.compare(directory, llr_files, resamples=100).results.set_index("system")
    for system in ("eigenchannel", "llrs"):
        np.testing.assert_allclose(compared["act_dcf"][system], results["act_dcf"])
    np.testing.assert_allclose(compared["carried_dcf"]["eigenchannel"], results["carried_dcf"])
    assert compared["carried_dcf"]["llrs"].isna().all()


def test_compare_without_errors_gives_intervals_of_positive_width(trials):
    for name in ("weak", "strong"):
        trials[name] += 100 * trials["target"]
        write_scores(trials, f"{name}.txt", name)
    comparison = sre.compare("weak.txt", "strong.txt", key="key.csv")
    for metric in ("eer", "min_dcf"):
        assert (comparison.results[[metric, f"{metric}_low"]] == 0).all(axis=None)
        assert (comparison.results[f"{metric}_high"] > 0).all()
        [difference] = comparison.comparisons.to_dict("records")
        assert difference[f"{metric}_low"] < 0 < difference[f"{metric}_high"]


def test_calibrate_applies_fusion_to_other_trials(trials, capsys):
    dev_trials = trials[trials["model_speaker"] < 10]
    eval_trials = trials[trials["model_speaker"] >= 10].copy()
    write_scores(dev_trials, "dev.key", "target")
    eval_trials.loc[eval_trials.index[0], "weak"] = -10_000  # no speech
    for name in ("weak", "strong"):
        write_scores(eval_trials.sample(frac=1, random_state=len(name)), f"{name}.eval", name)
    command = "calibrate weak.txt strong.txt --key dev.key --prior 0.1 --apply weak.eval"
    fit = run_json_command(capsys, f"{command} strong.eval --out llrs.txt")
    expected = fit_logistic(
        dev_trials[["weak", "strong"]].to_numpy(), dev_trials["target"].to_numpy(), 0.1
    )
    assert [*fit["weights"], fit["offset"]] == pytest.approx([*expected.weights, expected.offset])
    llrs = eval_trials.merge(pd.read_csv("llrs.txt", sep=" ", names=["model", "test", "llr"]))[
        "llr"
    ]
    np.testing.assert_allclose(
        llrs, np.r_[0, expected(eval_trials[["weak", "strong"]].to_numpy())[1:]]
    )
    assert main([*command.split(), "strong.eval", "--out", "llrs.txt"]) == 0
    assert f"{fit['weights'][1]:.6g}" in capsys.readouterr().out
    assert "--apply has 1" in run_expecting_error(capsys, f"{command} --out llrs.txt")
    assert "one of the inputs" in run_expecting_error(
        capsys, f"{command} strong.eval --out weak.eval"
    )
    assert "different trials" in run_expecting_error(capsys, f"{command} strong.txt --out llrs.txt")


def test_calibrate_scores_without_ids_keeps_labels(shared_data, tmp_path, capsys):
    fitted, applied = (shared_data / f"scores/bob_{name}-1.txt" for name in ("dev", "test"))
    calibration = sre.calibrate(fitted, apply=applied, out=tmp_path / "llrs", drop_invalid=True)
    assert calibration([0.0]) == [calibration.offset]
    before, after = (
        run_json_command(capsys, f"eval {f} --drop-invalid") for f in (applied, tmp_path / "llrs")
    )
    assert after["min_cllr"] == pytest.approx(before["min_cllr"])
    assert after["cllr"] < 0.6 * before["cllr"]


def test_calibrate_hard_labels_matches_llreval(shared_data):
    options = {"hard_labels": True, "drop_invalid": True}
    for prior, expected in {0.5: [5.4863, 0.0274], 0.01: [4.3136, 0.1696]}.items():
        fit = sre.calibrate(shared_data / "scores/bob_dev-1.txt", prior=prior, **options)
        assert [*fit.weights, fit.offset] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(sre.InputError, match="make no error"):
        sre.calibrate(shared_data / "scores/bob_linsep.txt", **options)


def compute_reference_cprimary(table, priors, partitions):
    """Cprimary as the evaluation plans define it: mean partition error rates at one threshold."""
    groups = [group for _, group in table.groupby(partitions)] if partitions else [table]
    targets, nontargets = (
        [g["LLR"][rows].to_numpy() for g in groups if (rows := g["targettype"] == kind).any()]
        for kind in ("target", "nontarget")
    )

    def compute_cost(threshold, beta):
        miss = np.mean([np.mean(scores < threshold) for scores in targets])
        return miss + beta * np.mean([np.mean(scores >= threshold) for scores in nontargets])

    betas = [(1 - prior) / prior for prior in priors]
    thresholds = [*set(table["LLR"]), np.inf]
    return np.mean(
        [(min(compute_cost(t, b) for t in thresholds), compute_cost(np.log(b), b)) for b in betas],
        axis=0,
    )


def test_compute_costs_cprimary_equalises_partitions(tmp_path, monkeypatch, rng, capsys):
    monkeypatch.chdir(tmp_path)
    choices = {
        "targettype": ["target", "nontarget"],
        "num_enroll_segs": [1, 3],
        "phone_num_match": ["N", "Y"],
        "gender": ["female", "male"],
        "data_source": ["cmn2", "vast"],
    }
    key = pd.DataFrame(
        {"modelid": "M1_sre18", "segmentid": [f"s{n}.sph" for n in range(900)], "side": "a"}
    )
    key = key.assign(
        **{name: rng.choice(values, 900, p=[0.7, 0.3]) for name, values in choices.items()}
    )
    key.rename(columns={"phone_num_match": "Phone num match"}).to_csv(
        "key.tsv", sep="\t", index=False
    )
    separations = (key["targettype"] == "target") * (4 + key["num_enroll_segs"])
    key["LLR"] = (separations + rng.normal(0, 2, 900)).round(1)
    key[["modelid", "segmentid", "side", "LLR"]][::-1].to_csv("llrs.tsv", sep="\t", index=False)

    valid = key.query("targettype == 'target' or phone_num_match == 'N'")
    partitions = ["phone_num_match", "gender", "num_enroll_segs"]
    calls = compute_reference_cprimary(
        valid.query("data_source == 'cmn2'"), [0.01, 0.005], partitions
    )
    expected = {
        "sre18": (
            calls + compute_reference_cprimary(key.query("data_source == 'vast'"), [0.05], [])
        )
        / 2,
        "sre16": compute_reference_cprimary(valid, [0.01, 0.005], partitions),
        "sre21": compute_reference_cprimary(
            valid.query("num_enroll_segs == 1"), [0.01, 0.05], partitions
        ),
    }
    output = run_json_command(
        capsys, "eval llrs.tsv key.tsv --cost sre18 --cost sre16 --cost sre21"
    )
    compared = sre.compare("llrs.tsv", key="key.tsv", costs=list(expected), by=[]).costs
    names = ["min_cprimary", "act_cprimary"]
    np.testing.assert_allclose([output[name] for name in names], expected["sre18"])
    for table in (pd.DataFrame(output["costs"]), compared):
        np.testing.assert_allclose(table[names], list(expected.values()))


def test_compare_by_line_with_key_columns(tmp_path, rng):
    is_target = np.arange(200) % 4 == 0
    lines = (f"t{n} x {int(target)} m{n % 9}\n" for n, target in enumerate(is_target))
    (key := tmp_path / "key").write_text("".join(lines))
    np.savetxt(path := tmp_path / "scores", scores := rng.normal(2 * is_target))
    options = {"key": key, "key_columns": "test,-,label,model", "by_line": True}
    eer = sre.Detection.of(scores, is_target).eer()
    assert sre.compare(path, **options).results["eer"][0] == pytest.approx(eer)
    assert sre.calibrate(path, **options).fitted_on["targets"] == 50


@pytest.mark.parametrize(("names", "scale"), [("ab", 1), ("cd", 100)])
def test_calibrate_rejects_permuted_apply_files(tmp_path, rng, names, scale):
    labels = np.arange(200) % 4 == 0
    for name, size in zip(
        [f"{n}.dev" for n in "ab"] + [f"{n}.eval" for n in names], [1, scale] * 2, strict=True
    ):
        lines = (
            f"m t{n} {size * rng.normal(2 * t)} {'target' if t else 'nontarget'}\n"
            for n, t in enumerate(labels)
        )
        (tmp_path / name).write_text("".join(lines))
    fitted = sorted(tmp_path.glob("*.dev"))
    applied = sorted(tmp_path.glob("*.eval"))
    assert len(sre.calibrate(fitted, apply=applied).llrs) == 200
    with pytest.raises(sre.InputError, match="not in the order"):
        sre.calibrate(fitted, apply=applied[::-1])


def test_compare_sweep_over_conditions_warns(runner):
    runner.run("-m", "condition.snr=5,null", "costs=[voxsrc]")
    assert "voxsrc" in (runner.exp / "study/x/costs.csv").read_text()
    comparison = sre.compare(runner.exp / "study/x", corpus="Mine")
    assert set(comparison.settings["key"]) == {"condition.snr", "condition.noise"}
    assert any("different conditions" in text for text in comparison.warnings)
    [run] = runner.exp.glob("study/x_condition.snr-5")
    files = {"again": run / "scores/{set}/eigenchannel.none.txt"}
    results = sre.compare(run, files, key=run / "scores/eval/trials.txt").results
    assert (len(results), results["eer"].nunique()) == (2, 1)
    runner.run_expecting_error("-m", "condition.band=[5000,7000],telephone", "name=y")
    assert "7000] failed" in (runner.exp / "study/y/summary.md").read_text().replace("\\", "")


def test_calibrate_invalid_apply_scores_raise_invalid_trials_error(trials):
    Path("labelled.txt").write_text("target 1.5\nnontarget nan\nnontarget -2.5\n")
    with pytest.raises(InvalidTrialsError):
        sre.calibrate("weak.txt", "key.csv", apply="labelled.txt")
    result = sre.calibrate("weak.txt", "key.csv", apply="labelled.txt", drop_invalid=True)
    assert len(result.llrs) == 2


def test_calibrate_rejects_reversed_ranking(trials, capsys):
    write_scores(trials.assign(distance=-trials["strong"]), "distances.txt", "distance")
    message = run_expecting_error(
        capsys, "calibrate distances.txt --key key.csv --apply weak.txt --out llrs"
    )
    assert "-9999" in message
    assert "distances, negate" in message
    assert not Path("llrs").exists()
    fusion = sre.calibrate(["weak.txt", "distances.txt"], "key.csv")
    assert fusion.weights[1] < 0


@pytest.mark.parametrize("error_count", [24, 38, 60])
def test_calibrate_error_codes_never_give_negative_weight(trials, error_count):
    trials.loc[trials.index[trials["target"]][:error_count], "strong"] = -9999
    write_scores(trials, "errors.txt", "strong")
    with suppress(sre.InputError):
        assert sre.calibrate("errors.txt", "key.csv").weights[0] > 0
