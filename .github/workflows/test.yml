name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/setup-node@v4
        with:
          node-version: 20
          cache: npm
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: models-${{ hashFiles('tests/conftest.py') }}
      - run: ./test.sh

  platforms:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends wine wine64 && pipx install uv
      - run: FIRESIDE_TEST_INSTALL=git UV_TORCH_BACKEND=cpu ./test.sh tests/install/test_package.py
      - run: scripts/check_platforms.sh

  # The tests themselves need Linux.
  start:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: windows-2025, start: '.\start.cmd' }
          - { os: macos-15, start: ./start.sh }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: ${{ matrix.start }} doctor
      - run: ${{ matrix.start }} generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Once upon a time" --max-tokens 16

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag fireside .
      - run: docker run --rm --entrypoint fireside fireside doctor
