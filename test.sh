#!/usr/bin/env bash
# Sets up whatever is missing, then runs every check and test. Arguments go to pytest.
# --quick checks the types for this system alone, and runs the tests that cover most in the least time.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/scripts/setup.sh"

set_up "[test]"
install_browser
install_proxy
PATH="$venv/bin:$PATH"
unset PYTHONDONTWRITEBYTECODE # containers set it, and each of hundreds of servers would compile the source again

quick=(tests/text tests/chat tests/roleplay tests/model/test_families.py tests/surface tests/install/test_docs.py)

failed=""
check() {
  say "$*"
  "$@" || failed="$failed"$'\n'"  $*"
}

mypy_for() { mypy --platform "$1" --cache-dir ".mypy_cache/$1"; }
mypy_for_windows_and_macos() { wait "$other_systems"; }

# In the background, since the other checks use one core.
if [ "${1:-}" != --quick ]; then
  { mypy_for win32 && mypy_for darwin; } &
  other_systems=$!
fi
check ruff check
check ruff format --check
check mypy
check lint-imports --no-logo
check shellcheck -x start.sh test.sh .ci/run scripts/*.sh
check npm run --silent lint
check npm run --silent typecheck
if [ "${1:-}" = --quick ]; then
  set -- "${quick[@]}" "${@:2}"
fi
# Files go in order, so that a folder's tests share its server and browser.
check pytest --numprocesses logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder "$@"
[ -z "${other_systems:-}" ] || check mypy_for_windows_and_macos

[ -z "$failed" ] || fail "These checks failed:$failed"
say "All checks passed."
