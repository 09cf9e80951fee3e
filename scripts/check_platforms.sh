#!/usr/bin/env bash
# Checks from Linux what can be checked of the other systems. Needs uv, wine, and the .venv that test.sh makes.
set -euo pipefail
cd "$(dirname "$0")/.."

export MACOSX_DEPLOYMENT_TARGET=14.0
for platform in x86_64-pc-windows-msvc aarch64-apple-darwin aarch64-manylinux_2_31; do
  for version in 3.11 3.12 3.13 3.14; do
    [ "$platform $version" != "aarch64-apple-darwin 3.11" ] || continue # gevent has no wheel there
    echo "Wheels for Python $version on $platform"
    uv pip compile pyproject.toml --group setup --constraints constraints.txt --only-binary :all: \
      --python-platform "$platform" --python-version "$version" --quiet >/dev/null
  done
done

for build in zig windows macos; do
  tests/kernels/check.sh "$build"
done
