"""Output paths replace neither inputs nor files of another kind."""

import pytest

from sre.cli import execute_command, main
from sre.errors import OutputExistsError
from sre.io.outputs import check_score_output
from tests.corpora.helpers import write_lines

SCORES = "m a 1.5 target", '"m 2" b 1e-05 nontarget', "n a -0.5 nontarget"
NUMERIC_LISTS = b"A 0.50 1.25\n", b"A 0.5 1.25\n", b"A 0 1.25\n", b"0.5 a 1.25\n", b"u r 1.50\n"


@pytest.mark.parametrize("command", ["score model list", "calibrate scores --apply scores"])
@pytest.mark.parametrize(
    "contents", [b"RIFF\0\0WAVE", b"PK\3\4", b"m a 1\n", b"1 a b\n", *NUMERIC_LISTS]
)
def test_score_output_keeps_other_file(command, contents, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "scores", *SCORES)
    (tmp_path / "out").write_bytes(contents)
    with pytest.raises(OutputExistsError) as error:
        execute_command([*command.split(), "--out", "out"])
    assert error.value.path.name == "out"
    assert (tmp_path / "out").read_bytes() == contents


@pytest.mark.parametrize("line", ["9001 17 -0.5", "target 1e-05", "a.wav 1.5.wav nan", *SCORES])
def test_check_score_output_accepts_score_file(line, tmp_path):
    check_score_output(write_lines(tmp_path / "out", line), [])


def test_calibrate_replaces_previous_output_but_no_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").hardlink_to(write_lines(tmp_path / "scores", *SCORES))
    command = ["calibrate", "scores", "--apply", "scores", "--out"]
    assert [main([*command, name]) for name in ("out", "out", "link")] == [0, 0, 1]


@pytest.mark.parametrize("name", ["metrics.json", "det.pdf"])
def test_eval_keeps_other_files(name, tmp_path):
    scores = write_lines(tmp_path / "scores", *SCORES)
    other = write_lines(tmp_path / name, '{"eer": 1}')
    assert main(["eval", str(scores), "--out", str(tmp_path)]) == 1
    assert other.read_text() == '{"eer": 1}\n'


def test_eval_replaces_previous_output(tmp_path):
    command = ["eval", str(write_lines(tmp_path / "scores", *SCORES)), "--out", str(tmp_path)]
    assert [main(command), main(command)] == [0, 0]
