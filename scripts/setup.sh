# shellcheck shell=bash
# The steps that start.sh and test.sh share. Each is skipped while its inputs are as they were when it last succeeded,
# so a second run starts at once and needs no network.

root=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
python=$venv/bin/python
# shellcheck source=scripts/system.sh
source "$root/scripts/system.sh"

# set_up EXTRAS, as "" or "[test]". They are remembered, so that the two scripts do not undo each other's stamp.
set_up() {
  cd "$root" || exit
  "$python" -c '' 2>/dev/null || make_venv
  [ -z "$1" ] && [ -f "$venv/extras" ] || echo "$1" >"$venv/extras"
  [ -d node_modules ] || rm -f "$venv/stamps/fetch_libraries"
  [ -d webui/static/built ] || rm -f "$venv/stamps/build_page"
  step fetch_libraries package.json package-lock.json
  step build_page package-lock.json webui/build.js webui/static/css webui/static/icons webui/static/js
  step install_fireside constraints.txt pyproject.toml CMakeLists.txt csrc/cpu "$venv/extras"
}

# step FUNCTION INPUT...
step() {
  local stamp=$venv/stamps/$1 inputs
  inputs=$(echo "$root"; find "${@:2}" -type f -exec cksum {} + | sort)
  [ "$(cat "$stamp" 2>/dev/null)" != "$inputs" ] || return 0
  rm -f "$stamp"
  "$1"
  mkdir -p "$venv/stamps"
  echo "$inputs" >"$stamp"
}

make_venv() {
  local system_python
  system_python=$(find_python) || exit
  need_venv_module "$system_python"
  say "Making .venv"
  "$system_python" -m venv --clear "$venv"
}

pip_install() { "$python" -m pip install --disable-pip-version-check --constraint constraints.txt "$@"; }

pip_quietly() { pip_install --quiet --quiet "$@"; }

pin() { sed -n "s/^$1==\([^ ;]*\).*/\1/p" constraints.txt; }

fetch_libraries() {
  need_node
  say "Fetching the page's libraries"
  npm ci --silent --fetch-retries=1 || fail "npm could not fetch the page's libraries. Check the network, and try again."
}

build_page() {
  say "Building the page"
  npm run --silent build
}

install_torch() {
  local version
  version=$(pin torch)
  if [ "$(uname)" = Linux ] && ! has_nvidia_card; then
    ! "$python" -m pip list --format=freeze 2>/dev/null | grep -E "^torch==$version(\+.*)?$" >/dev/null || return 0
    say "Installing PyTorch for the CPU"
    # First from wherever pip is set up to look, and then from PyTorch's own index, which uv knows.
    pip_quietly --retries 1 --timeout 15 "torch==$version+cpu" 2>/dev/null && return
    pip_quietly uv && UV_HTTP_TIMEOUT=20 UV_HTTP_RETRIES=1 "$python" -m uv pip install --quiet --python "$python" \
      --torch-backend cpu --no-deps "torch==$version" 2>/dev/null && return
    say "No CPU build is in reach, so taking the usual one, which runs as well but is several GB larger"
  fi
  say "Installing PyTorch"
  pip_install "torch===$version"  # three signs, so that no CPU build will do
}

install_fireside() {
  need_compiler
  "$python" -c 'import pip' 2>/dev/null || "$python" -m ensurepip >/dev/null
  { pip_quietly cmake ninja scikit-build-core && install_torch; } ||
    fail "pip could not fetch Fireside's dependencies. Check the network and the free disk space, and try again."
  say "Installing Fireside and building its kernels, which takes a minute or two"
  PATH="$venv/bin:$PATH" pip_quietly --no-build-isolation --editable ".$(cat "$venv/extras")" \
    --config-settings build-dir=.venv/build --config-settings cmake.define.FIRESIDE_BUILD_PAGE=OFF ||
    fail "Fireside could not be installed. The cause is above."
}

# The reverse proxy's test skips without it.
install_proxy() { has nginx || [ -x /usr/sbin/nginx ] || apt_install nginx-light || true; }

install_browser() {
  has chromium || has chromium-browser || apt_install chromium fonts-dejavu-core fonts-noto-color-emoji ||
    "$python" -m playwright install chromium ||
    fail "The page's tests need a browser. Install Chromium, so that chromium is on the PATH."
}
