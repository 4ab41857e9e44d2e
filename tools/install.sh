#!/usr/bin/env bash
# Creates or updates .venv. Usage: tools/install.sh [cluster|gpu|neural|test|ci]
# The interpreter is $PYTHON if set, else the version in .python-version, else any newer one.
set -euo pipefail

cd -P "$(dirname "${BASH_SOURCE[0]}")/.."
extra=${1:-}
version=$(<.python-version)
# The stamp is written last, so an interrupted install is repeated. So is one whose directory or
# requirements have changed.
stamp=.venv/installed${extra:+-$extra}
expected_stamp="$PWD $version $(cksum <pyproject.toml)"
[[ -x .venv/bin/python && -f $stamp && $(<"$stamp") == "$expected_stamp" ]] && exit

is_supported() {
  "$1" -c "import sys; sys.exit(sys.version_info < (${version/./, }))" 2>/dev/null
}
get_version() { "$1" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null; }
find_python() {
  for python in ${PYTHON:+"$PYTHON"} "python$version" python3 python3.15; do
    is_supported "$python" && return
    [[ -z ${PYTHON:-} ]] || break
  done
  echo "sre needs Python $version or later. Install it, or set PYTHON=/path/to/python." >&2
  exit 1
}
find_python

# Two first runs at once would install over each other, so the second waits here.
if [[ -z ${SRE_INSTALL_LOCKED:-} ]]; then
  lock='import fcntl, os, sys
descriptor = os.open(".venv.lock", os.O_RDWR | os.O_CREAT)
fcntl.flock(descriptor, fcntl.LOCK_EX)
os.set_inheritable(descriptor, True)
os.execv(sys.argv[1], sys.argv[1:])'
  SRE_INSTALL_LOCKED=1 exec "$python" -c "$lock" tools/install.sh "$@"
fi

echo "Installing into $PWD/.venv; this happens once." >&2
is_reusable() {
  [[ ! -e .venv/unfinished ]] && .venv/bin/python -m pip --version >/dev/null 2>&1 || return
  # An installed run may call this script for an extra, so a supported interpreter is replaced only
  # on request.
  is_supported .venv/bin/python || return
  [[ -z ${PYTHON:-} || $(get_version .venv/bin/python) == "$(get_version "$python")" ]]
}
if ! is_reusable; then
  rm -rf .venv
  mkdir .venv
  touch .venv/unfinished
  "$python" -m venv .venv
fi
# --prefer-binary selects an older release where the latest has no wheel for this platform.
.venv/bin/python -m pip install --quiet --disable-pip-version-check --prefer-binary \
  --editable ".${extra:+[$extra]}" >&2 || {
  status=$?
  if [[ $(get_version .venv/bin/python) != "$version" ]]; then
    echo "Some dependencies, such as onnxruntime, have builds only up to Python $version." \
      "Install that version, then run: PYTHON=python$version tools/install.sh $extra" >&2
  fi
  exit "$status"
}
rm -f .venv/unfinished
echo "$expected_stamp" | tee .venv/installed >"$stamp"
