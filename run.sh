#!/usr/bin/env bash
# Runs a recipe, installing into .venv first where that is needed. `./run.sh --help` shows how.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
"$here/tools/install.sh"
export SRE_INSTALLER=$here/tools/install.sh
SRE_PROGRAM=$(printf %q "$0") exec "$here/.venv/bin/python" -P -m sre run "$@"
