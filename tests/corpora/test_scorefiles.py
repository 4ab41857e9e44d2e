import json

import numpy as np
import pandas as pd
import pytest

import sre
from sre.cli import main
from sre.errors import InputError, InvalidTrialsError, OutputExistsError
from sre.io.lists.score_files import make_trial_formatter, read_scores
from sre.io.lists.submission import format_submission
from sre.utils.logging import start_logging
from tests.corpora.helpers import write_lines
from tests.corpora.score_helpers import read_labelled_scores
from tests.corpora.test_lists import encode_random_format

TRIALS = [
    ("t9901", "ozaa", 1.5, True),
    ("t9901", "ozab", -0.25, False),
    ("t9902", "ozaa", 0.0, False),
]


def format_lines(template):
    return [
        template.format(
            model=model,
            MODEL=model.upper(),
            test=test,
            score=score,
            label="target" if target else "nontarget",
            bit=int(target),
            real=model if target else "other",
        )
        for model, test, score, target in TRIALS
    ]


def sort_labelled_scores(trials):
    return sorted(zip(trials["score"], trials["target"], strict=True))


EXPECTED = sorted((score, target) for _, _, score, target in TRIALS)


@pytest.mark.parametrize(
    ("scores", "key"),
    [
        ("{model} {test} {score}", "{model} {test} {label}"),
        ("{score} {model} {test}", "{bit} {model} {test}"),
        ("M {model} 1 {test} {score}", "{model} {test} {bit}"),
        ("M {MODEL} - {test}_B {score}", "{model} {test} b {label}"),
        ("M {model} 1 {test} T {score}", "{model} m {test} {label}"),
        ("1side n 1side m {model} {test} t {score}", "{model} {test} {label}"),
        ("1conv4w n 1conv4w m {MODEL} {test} b f {score}", "{model} m {test}:b x x x {label}"),
        ("1conv4w n 1conv4w m {MODEL} {test} a f {score}", "{model} {test} {label}"),
        (
            "{MODEL} {test}.sph B {score}",
            "{test} 1conv4w 9 x.sph 7 m b eng mixer3 {model} xx land hand 52 - {label}",
        ),
        ("{model} {test} {score} studio", "{model} {test} {label} N Y"),
        ("{model}.WAV {test} {score}", "{bit} {model} {test}.m4a 0"),
        ("{model} {test} {score}", "{model} {test} 1 {label}"),
        ("{model} {test} {score} {label} 7.5 -0.5", None),
        ("{bit}.000e+00 {score}", None),
        ("{bit} {score}", None),
        ("{score} {label}", None),
        ("{model} {test} {score} {label}", None),
        ("{model} {real} {test} {score}", None),
        ("{model} x{model} {real} {test} {score}", None),
    ],
)
def test_read_labelled_scores_accepts_toolkit_layouts(scores, key, tmp_path):
    key = key and write_lines(tmp_path / "key", *reversed(format_lines(key)))
    trials, dropped = read_labelled_scores(
        write_lines(tmp_path / "scores", *format_lines(scores)), key
    )
    assert (sort_labelled_scores(trials), dropped) == (EXPECTED, {})


@pytest.mark.parametrize("seed", range(20))
def test_read_scores_preserves_precision(seed, tmp_path):
    rng = np.random.default_rng(seed)
    scores = {f"{i:05}": float(rng.normal() * 10.0 ** rng.integers(-8, 8)) for i in range(30)}
    rows = [["NA", test, repr(score)] for test, score in scores.items()]
    (tmp_path / "scores").write_bytes(
        encode_random_format(rows, ["modelid", "segmentid", "LLR"], rng)
    )
    assert read_scores(tmp_path / "scores").set_index("test")["score"].to_dict() == scores


def test_read_scores_accepts_real_files(shared_data):
    directory = shared_data / "scores"
    expected = pd.read_csv(directory / "expected.tsv", sep="\t")
    assert len(expected) == 5
    for row in expected.itertuples():
        files = sorted(directory.glob(f"{row.set}*"))
        trials, _ = read_labelled_scores(*files, drop_invalid=True)
        assert (trials["target"].sum(), (~trials["target"]).sum()) == (row.targets, row.nontargets)
    lists = shared_data / "lists"
    assert len(read_scores(lists / "sre04_submission_head.txt")) == 200
    pd.testing.assert_frame_equal(
        read_scores(lists / "alize_scores.txt"),
        read_scores(lists / "alize_scores_as_sre04_threshold2.txt"),
    )


def test_read_labelled_scores_drops_invalid_on_request(tmp_path):
    key = write_lines(
        tmp_path / "key", "a w target", "a x nontarget", "a y nontarget", "a z target"
    )
    scores = write_lines(tmp_path / "scores", "a w 1.0", "a x 0.5", "a y NaN", "b w 2.0")
    with pytest.raises(InvalidTrialsError, match=r"1 of 4 trials.*no score.*'a z'.*--drop-invalid"):
        read_labelled_scores(scores, key)
    trials, dropped = read_labelled_scores(scores, key, drop_invalid=True)
    assert (sort_labelled_scores(trials), list(dropped.values())) == (
        [(0.5, False), (1.0, True)],
        [1, 1, 1],
    )
    write_lines(key, "a w target", "a x nontarget", "a y nontarget")
    with pytest.raises(InvalidTrialsError, match=r"1 of 3 scores are NaN.*--drop-invalid") as error:
        read_labelled_scores(scores, key)
    assert (error.value.path, error.value.line_numbers) == (scores, [3])


@pytest.mark.parametrize(
    ("scores", "key", "message"),
    [
        (["a x 1.0", "a y 0.5"], ["a x target", "a y target"], "2 targets and 0 non-targets"),
        (["a x 1.0", "a x 0.5"], ["a x target"], "line 1.*2 lines conflict"),
        (["a x 1.0", "a y 0.5"], ["x a target", "y a nontarget"], "2 of 2 trials.*their order"),
        (["a x 1.0", "a y 0.5"], ["A x target", "A y nontarget"], "2 of 2 trials"),
        (["a x 1.0", "a y 0.5", "a z high"], ["a x target"], "line 3.*not a number"),
        (["a x 1.0", "a y 0.5", "a z"], ["a x target"], "line 3.*score is missing"),
        (["a x 1.0 target"], ["a x nontarget"], "conflicts with"),
        (["1 0.5", "0 0.25"], ["a x target", "a y nontarget"], "never matched by line"),
        (["a x 1.0", "a y 0.5"], None, "no labels"),
        (["1 0.5", "0 0.25", "-1 0.1"], None, "both 0 and -1"),
        (["a x 1.5 0.7", "a y 0.5 0.2"], ["a x target"], "cannot tell.*--columns"),
        (["m,t,score,label", "a,x,0,5,1", "a,y,0.5,0", "a,z,1,0"], None, "line 2.*too many"),
        (["1.0 0.5", "0.0 0.25", "-1.0 0.1"], None, "both 0 and -1"),
        (["1;1,250", "0;2,500"], None, "line 1.*comma.*ambiguous"),
    ],
)
def test_read_labelled_scores_rejects_invalid_input(scores, key, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_labelled_scores(
            write_lines(tmp_path / "s", *scores), key and write_lines(tmp_path / "k", *key)
        )


@pytest.mark.parametrize(
    ("words", "dropped"),
    [
        ("own-headings.csv", 0),
        ("own-headings.csv --columns model,test,score,label", 0),
        ("savetxt.txt", 0),
        ("savetxt.txt --columns label,score", 0),
        ("utf16.txt", 0),
        ("spoof-scores.txt spoof-key.txt", 1),
        ("spoof-scores.txt spoof-key.tsv", 1),
        ("endings-scores.txt endings-key.txt", 0),
        ("repeated-scores.txt repeated-key.txt", 1),
        ("conditions-scores.txt conditions-key.txt", 0),
        ("bare-scores.txt bare-key.txt --by-line", 0),
        ("distances.txt --distances", 0),
    ],
)
def test_eval_accepts_common_lists(words, dropped, shared_data, monkeypatch, capsys):
    monkeypatch.chdir(shared_data / "cases/lists")
    assert main(["eval", *words.split(), "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert [metrics[key] for key in ("eer", "targets", "nontargets")] == [0, 2, 2]
    assert max(metrics["dropped"].values(), default=0) == dropped


def test_eval_warns_of_distances(tmp_path, capsys):
    start_logging()
    assert (
        main(["eval", str(write_lines(tmp_path / "s", "1 0.1", "0 0.8", "0 0.9")), "--json"]) == 0
    )
    out, err = capsys.readouterr()
    assert json.loads(out)["eer"] == 1 and "--distances" in err


def test_read_labelled_scores_by_line(tmp_path):
    key = write_lines(tmp_path / "k", "b x target", "b y spoof", "a y nontarget")
    scores = write_lines(tmp_path / "s", "0.5", "7", "-0.5")
    with pytest.raises(InputError, match="--by-line"):
        read_labelled_scores(scores, key)
    trials, dropped = read_labelled_scores(scores, key, by_line=True)
    assert (sort_labelled_scores(trials), dropped) == (
        [(-0.5, False), (0.5, True)],
        {"trials marked spoof": 1},
    )
    with pytest.raises(InputError, match=r"2 scores.*3 trials"):
        read_labelled_scores(write_lines(scores, "0.5", "-0.5"), key, by_line=True)


@pytest.mark.parametrize("header", ["", "is it them? how sure, left and right", "test model x y"])
def test_read_labelled_scores_with_explicit_columns(header, tmp_path):
    scores = write_lines(tmp_path / "s", header, *format_lines("{score} {test} 7 {model}"))
    key = write_lines(tmp_path / "k", header, *format_lines("{test} {bit} 1 {model}"))
    named = {"columns": "score,test,-,model", "key_columns": "test,label,-,model"}
    assert sort_labelled_scores(read_labelled_scores(scores, key, **named)[0]) == EXPECTED


def test_read_labelled_scores_distinguishes_extensions(tmp_path):
    scores = write_lines(tmp_path / "s", "m a.wav 1", "m a.mp3 0.5")
    key = write_lines(tmp_path / "k", "m a.mp3 nontarget", "m a.wav target")
    assert sort_labelled_scores(read_labelled_scores(scores, key)[0]) == [(0.5, False), (1, True)]


@pytest.mark.parametrize("name", ['"a', '"a"', 'a"b', '"a b', "#a", "a,b", "a;b", '""', "a\tb"])
def test_make_trial_formatter_round_trip(name, tmp_path):
    trials = pd.DataFrame({"model": name, "test": [name + "1", name + "2"], "score": [0.5, 0.25]})
    (tmp_path / "s").write_text(make_trial_formatter(trials)(trials["score"]))
    (tmp_path / "k").write_text(make_trial_formatter(trials)(["target", "nontarget"]))
    actual, _ = read_labelled_scores(tmp_path / "s", tmp_path / "k")
    assert actual[list(trials)].values.tolist() == trials.values.tolist()


def test_read_scores_keeps_unpaired_quote(tmp_path):
    actual = read_scores(write_lines(tmp_path / "s", '"a "x 0.5', '"a y 0.25'))
    assert actual.values.tolist() == [['"a', '"x', 0.5], ['"a', "y", 0.25]]


def test_read_scores_requires_columns_if_ambiguous(tmp_path):
    path = write_lines(tmp_path / "scores", "9001 x 3", "9002 x 4")
    with pytest.raises(InputError, match=r"ambiguous: 'model,test,score' or 'score,m.*--columns"):
        read_scores(path)
    assert read_scores(path, "model,test,score")["score"].tolist() == [3, 4]
    for columns, message in {"model,test,scor": "Did you mean", "model,score": "names 2"}.items():
        with pytest.raises(InputError, match=message):
            read_scores(path, columns)


@pytest.mark.parametrize("separator", [";", " ", "\t"])
def test_read_scores_accepts_decimal_commas(separator, tmp_path):
    path = write_lines(
        tmp_path / "s", *(line.replace(" ", separator) for line in ["a x 0,5", "a y -1,25"])
    )
    assert read_scores(path)["score"].tolist() == [0.5, -1.25]


@pytest.mark.parametrize(
    ("style", "test", "line"),
    [
        ("sre06", "sre05-ozaa_b", "1conv4w n 1conv4w m T9901 ozaa b t -0.420000\n"),
        ("sre04", "xzaa", "1side n 1side m T9901 xzaa t -0.420000\n"),
        ("sre01", "mzaa", "M T9901 1 mzaa T -0.420000\n"),
    ],
)
def test_format_submission_round_trip(style, test, line, tmp_path):
    trial = {"model": "t9901", "test": test, "sex": "m", "score": -0.42, "decision": True}
    assert format_submission(pd.DataFrame([trial]), style=style) == line
    assert read_scores(write_lines(tmp_path / "s", line))["score"].tolist() == [-0.42]
    with pytest.raises(InputError, match="spk2gender"):
        format_submission(pd.DataFrame([trial | {"sex": ""}]), style=style)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("whitespace", ["", "\u202f", "\u3000", "\f"], ids=ascii)
def test_read_labelled_scores_accepts_trailing_separator(separator, whitespace, tmp_path):
    rows = ["model test score label", "m a 1.5 target ", "m b -1 nontarget ", "n b 2 target "]
    lines = [row.replace(" ", separator) for row in rows]
    (tmp_path / "scores").write_text("\n".join([*lines[:2], whitespace, *lines[2:]]), "utf-8")
    trials, _ = read_labelled_scores(tmp_path / "scores", None)
    assert trials["score"].tolist() == [1.5, -1, 2]


def test_eval_threshold_is_distance(tmp_path, capsys):
    scores = write_lines(tmp_path / "distances", "target 0.1", "nontarget 0.8", "nontarget 0.9")
    assert main(["eval", str(scores), "--distances", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["threshold"] == pytest.approx(0.45)


def test_compare_keeps_unrelated_json(tmp_path):
    scores = write_lines(tmp_path / "scores", "a b 1.5 target", "a c 0.5 nontarget")
    existing = write_lines(tmp_path / "comparison.json", '{"results": []}')
    with pytest.raises(OutputExistsError) as error:
        sre.compare([scores]).write(tmp_path)
    assert error.value.path == existing
    assert existing.read_text() == '{"results": []}\n'
