#!/usr/bin/env bash
# Sets up whatever is missing, then runs every check and test. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/scripts/setup.sh"

set_up "[test]"
install_browser
install_proxy
PATH="$venv/bin:$PATH"

failed=""
check() {
  say "$*"
  "$@" || failed="$failed"$'\n'"  $*"
}

check ruff check
check ruff format --check
check mypy
check lint-imports --no-logo
check shellcheck -x start.sh test.sh .ci/run scripts/*.sh
check npm run --silent lint
check npm run --silent typecheck
check pytest "$@"

[ -z "$failed" ] || fail "These checks failed:$failed"
say "All checks passed."
