#!/usr/bin/env bash
# Sets up whatever is missing, then starts Fireside. Takes the arguments of `fireside`: see ./start.sh --help.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/scripts/setup.sh"

(set_up "")  # in a subshell, so that paths in the arguments still start from the caller's folder
exec "$python" "$root/app.py" "$@"
