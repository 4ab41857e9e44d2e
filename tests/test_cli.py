import re
from pathlib import Path

import pytest

from sre.cli import execute_command, main
from sre.cli.arguments import parse_arguments
from sre.errors import InvalidTrialsError
from tests.conftest import PROJECT_ROOT
from tests.corpora.helpers import write_lines

COMMANDS = {
    "run": [],
    "eval": ["scores"],
    "compare": ["scores"],
    "calibrate": ["scores"],
    "export": ["experiment", "model"],
    "verify": ["model", "--enrol", "a.wav"],
    "enrol": ["model", "voices", "gallery"],
    "identify": ["model", "gallery", "a.wav"],
    "score": ["model", "trials"],
    "dump": ["experiment", "ubm"],
}
REPEATABLE = {"--enrol", "--config-dir", "--cost", "--by", "--curve", "--apply"}


@pytest.mark.parametrize("command", COMMANDS)
def test_parse_rejects_repeated_option(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = dict(re.findall(r"^  (--[\w-]+) (\S+)", capsys.readouterr().out, re.M))
    assert options.keys() - REPEATABLE
    for option in options.keys() - REPEATABLE:
        value = options[option][1] if "{" in options[option] else "1"  # the first of any choices
        with pytest.raises(SystemExit, match="2"):
            main([command, option, value, *COMMANDS[command], f"{option}={value}"])
        assert f"{option}: takes one value, but was given more" in capsys.readouterr().err


def test_parse_rejects_abbreviated_repeat_of_default(capsys):
    with pytest.raises(SystemExit):
        main(["calibrate", "scores", "--prior", "0.5", "--pri", "0.1"])
    assert "--prior: takes one value" in capsys.readouterr().err


def test_parse_accepts_repeatable_arguments():
    verify = parse_arguments(
        ["verify", "model", "--enrol", "a", "b", "--test", "t", "--enrol", "c"]
    )
    assert (verify.enrol, verify.test) == ([Path("a"), Path("b"), Path("c")], Path("t"))
    run = parse_arguments(
        ["run", "rank=1", "--config-dir=a", "--stage=2", "rank=2", "--config-dir=b"]
    )
    assert (run.settings, run.config_dir) == (["rank=1", "rank=2"], [Path("a"), Path("b")])


def test_version_matches_pyproject(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert (
        f'version = "{capsys.readouterr().out.split()[1]}"'
        in (PROJECT_ROOT / "pyproject.toml").read_text()
    )


def test_execute_command_returns_result_and_raises_typed_error(tmp_path):
    path = write_lines(tmp_path / "scores", "a b 1.5 target", "a c 0.5 nontarget", "a d nan target")
    with pytest.raises(InvalidTrialsError):
        execute_command(["eval", str(path)])
    assert execute_command(["eval", str(path), "--drop-invalid"]).metrics["eer"] == 0
