# shellcheck shell=bash
# What Fireside needs from the system. Each function finds it, installs it or says how to.

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'Error: %s\n' "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

# Works only for root on Debian and its kin, as in a container. Nobody else's system is changed unasked.
apt_install() {
  [ "$(id -u)" = 0 ] && has apt-get || return 1
  say "Installing $*"
  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

find_python() {
  local candidate
  for candidate in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11; do
    if "$candidate" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
    [ -z "${PYTHON:-}" ] || fail "PYTHON=$PYTHON is not Python 3.11 to 3.14. Point it at one that is, or unset it."
  done
  fail "Fireside needs Python 3.11 to 3.14. Install one, and name it in PYTHON if it is not on the PATH."
}

need_venv_module() {
  "$1" -c 'import ensurepip, venv' 2>/dev/null || apt_install python3-venv ||
    fail "Python cannot make a virtual environment. On Debian or Ubuntu, run: sudo apt install python3-venv"
}

compiles_cpp20() { echo '#include <span>' | ${CXX:-c++} -std=c++20 -x c++ -fsyntax-only - 2>/dev/null; }

need_compiler() {
  local mend="sudo apt install g++ (Debian, Ubuntu) or sudo dnf install gcc-c++ (Fedora)"
  [ "$(uname)" != Darwin ] || mend="xcode-select --install"
  compiles_cpp20 || { [ -z "${CXX:-}" ] && apt_install g++ && compiles_cpp20; } ||
    fail "The CPU kernels need a C++20 compiler (GCC 11 or clang 14), and ${CXX:-c++} is not one. Run: $mend"
}

has_node() { has npm && node -e 'process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)' 2>/dev/null; }

need_node() {
  has_node || { ! has node && apt_install nodejs npm && has_node; } ||
    fail "Building the page needs Node.js 20 or later, with npm. Install it from nodejs.org or your package manager."
}

has_nvidia_card() { nvidia-smi --list-gpus 2>/dev/null | grep '^GPU' >/dev/null; }
