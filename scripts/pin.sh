#!/usr/bin/env bash
# Rewrites constraints.txt from pyproject.toml, keeping every pin that still fits.
# Arguments go to `uv pip compile`, such as --upgrade-package flask.
set -euo pipefail
cd "$(dirname "$0")/.."
uv pip compile pyproject.toml --all-extras --group setup --universal --python-version 3.11 --quiet \
  --no-annotate --custom-compile-command scripts/pin.sh --output-file constraints.txt "$@"
