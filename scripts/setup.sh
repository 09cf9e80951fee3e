# shellcheck shell=bash
# What start.sh and test.sh share. It makes .venv, as start.cmd does on Windows, and install.py does the rest.

root=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
python=$venv/bin/python
oldest=11
[[ $OSTYPE != darwin* ]] || oldest=12 # gevent has no wheel for 3.11 there

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'Error: %s\n' "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

# set_up EXTRAS, as "" or "[test]"
set_up() {
  cd "$root" || exit
  "$python" -c '' 2>/dev/null || make_venv
  "$python" scripts/install.py "$1"
}

make_venv() {
  local found
  found=$(find_python) || exit
  say "Making .venv"
  if [ -n "$found" ] && "$found" -c 'import ensurepip, venv' 2>/dev/null; then
    "$found" -m venv --clear "$venv"
  elif has uv; then
    uv venv --quiet --seed --clear --python "${found:-3.13}" "$venv"  # which fetches that Python if need be
  elif [ -n "$found" ]; then
    apt_install python3-venv ||
      fail "Python cannot make a virtual environment. Install uv, or on Debian or Ubuntu run: sudo apt install python3-venv"
    "$found" -m venv --clear "$venv"
  else
    fail "Fireside needs Python 3.$oldest to 3.14, or uv. Install either, and name a Python in PYTHON if it is not on the PATH."
  fi
}

# Prints nothing if there is none.
find_python() {
  local candidate
  for candidate in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11; do
    if "$candidate" -c "import sys; sys.exit(not (3, $oldest) <= sys.version_info < (3, 15))" 2>/dev/null; then
      echo "$candidate"
      return
    fi
    [ -z "${PYTHON:-}" ] || fail "PYTHON=$PYTHON is not Python 3.$oldest to 3.14. Point it at one that is, or unset it."
  done
}

# Works only for root on Debian and its kin, as in a container. Nobody else's system is changed unasked.
apt_install() {
  [ "$(id -u)" = 0 ] && has apt-get || return 1
  say "Installing $*"
  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# The reverse proxy's test skips without it.
install_proxy() { has nginx || [ -x /usr/sbin/nginx ] || apt_install nginx-light || true; }

install_browser() {
  has chromium || has chromium-browser || apt_install chromium fonts-dejavu-core fonts-noto-color-emoji ||
    "$python" -m playwright install chromium ||
    fail "The page's tests need a browser. Install Chromium, so that chromium is on the PATH."
}
