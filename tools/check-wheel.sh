#!/usr/bin/env bash
# Installs a wheel of this checkout in a clean environment, and uses it from another directory.
# PYTHON selects the interpreter. Any warning is an error.
set -euo pipefail

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$project"
env/bin/pip install --quiet dist/*.whl
export PYTHONWARNINGS=error
env/bin/sre run
test -s exp/demo/default/report.html

# A user's own recipe and corpus function, with the package left as it is.
cp "$project/local/corpus/example.py" mine.py
cat >mine.yaml <<END
based_on: demo
corpus: {prepare: "mine.py:prepare", root: "$(echo exp/corpora/synthetic/*/)", held_out: 10}
systems: [cosine]
norms: [t]
ubm: {size: 16}
END
env/bin/sre run recipe=mine.yaml
grep -q '^test,cosine,20,t,' exp/mine/default/results.csv
echo "The wheel works."
