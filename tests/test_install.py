"""run.sh's own logic, with a stand-in for pip. tools/check-wheel.sh makes a real install."""

import os
import shutil
import subprocess
import sys

import pytest

from sre.utils.jit import compile_kernel
from tests.conftest import PROJECT_ROOT

# Stands for every interpreter: it makes venvs of itself, and logs what it is asked to do.
PYTHON = f"""#!/bin/sh
case "$*" in
  -c*) exec "{sys.executable}" "$@" ;;
  "-m venv"*) mkdir -p .venv/bin && cp "$0" .venv/bin/python && echo venv >>"$LOG" ;;
  "-m pip install"*) echo install >>"$LOG"; sleep 0.3; exit "${{PIP_STATUS:-0}}" ;;
  "-P -m sre"*) shift 3; echo "$PWD: $*" >>"$LOG" ;;
esac
"""


@pytest.fixture
def start(tmp_path):
    checkout, python = tmp_path / "my (project)", tmp_path / "python"
    shutil.copytree(PROJECT_ROOT / "tools", checkout / "tools")
    for name in ("run.sh", "pyproject.toml", ".python-version"):
        shutil.copy(PROJECT_ROOT / name, checkout)
    python.write_text(PYTHON)
    python.chmod(0o755)

    def start(**variables):
        variables = {"PYTHON": str(python), "LOG": str(tmp_path / "log")} | variables
        return subprocess.Popen(
            [checkout / "run.sh", "a=1"], cwd=tmp_path, env=os.environ | variables
        )

    return start


def test_two_first_runs_install_once_and_work_where_they_were_called(start, tmp_path):
    assert [run.wait() for run in (start(), start())] == [0, 0]
    ran = f"{tmp_path}: run a=1"
    assert (tmp_path / "log").read_text().splitlines() == ["venv", "install", ran, ran]


def test_an_interrupted_install_starts_afresh(start, tmp_path):
    assert start(PIP_STATUS="130").wait() == 130
    assert start().wait() == 0
    assert (tmp_path / "log").read_text().split()[:4] == ["venv", "install"] * 2


def test_new_needs_are_added_to_the_environment_that_is_there(start, tmp_path):
    start().wait()
    (tmp_path / "my (project)/pyproject.toml").write_text("changed")
    assert start().wait() == 0
    log = (tmp_path / "log").read_text().splitlines()
    assert (log.count("venv"), log.count("install")) == (1, 2)


def test_a_missing_python_is_explained(start, capfd):
    assert start(PYTHON="false").wait() == 1
    assert "Python 3.14 or later" in capfd.readouterr().err


def write_interpreter(path, version):
    """A stand-in that reports `version`, and logs that version when it creates a venv."""
    run_code = f"import sys; sys.version_info = {version}; del sys.argv[0]; exec(sys.argv[0])"
    script = PYTHON.replace('"$@" ;;', f"-c '{run_code}' \"${{@:2}}\" ;;", 1)
    script = script.replace("#!/bin/sh", "#!/bin/bash")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script.replace("echo venv", f"echo venv-{version[0]}.{version[1]}"))
    path.chmod(0o755)


def test_install_prefers_python_version_file_to_newer_default(start, tmp_path):
    write_interpreter(tmp_path / "bin/python3", (3, 15))
    write_interpreter(tmp_path / "bin/python3.14", (3, 14))
    assert start(PYTHON="", PATH=f"{tmp_path}/bin:{os.environ['PATH']}").wait() == 0
    assert (tmp_path / "log").read_text().split()[:2] == ["venv-3.14", "install"]


def test_install_replaces_environment_of_unsupported_python(start, tmp_path):
    write_interpreter(tmp_path / "my (project)/.venv/bin/python", (3, 11))
    assert start().wait() == 0
    assert (tmp_path / "log").read_text().split()[:2] == ["venv", "install"]


def test_install_failure_on_newer_python_names_remedy(start, tmp_path, capfd):
    write_interpreter(tmp_path / "python", (3, 15))
    assert start(PIP_STATUS="1").wait() == 1
    assert "PYTHON=python3.14 tools/install.sh" in capfd.readouterr().err


def test_kernel_compiles_without_writable_cache_directory(monkeypatch):
    def raise_permission_error(*_, **__):
        raise PermissionError

    monkeypatch.setattr(
        "tempfile.TemporaryFile", raise_permission_error
    )  # how numba tries each directory
    doubled = compile_kernel(lambda x: 2 * x)
    assert (doubled(21), doubled.stats.cache_path) == (42, None)
