name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  # Lint, types and every test that needs no real data, with QGIS and the browsers.
  everything:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
        env:
          PYTEST_ADDOPTS: --slow
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

  # What a user does, from a plain install. Then the tests of files, where systems differ most.
  systems:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --only-binary ":all:" .
      - run: |
          town=data/sample
          geodamage map $town/ortho.tif --roads $town/roads.geojson -o "şehir damage"
          geodamage review "şehir damage"
          geodamage report "şehir damage" --export kml --export shp --export pdf
          geodamage refit "şehir damage" --labels $town/reference.geojson
          geodamage evaluate "şehir damage" --reference $town/buildings.geojson
          geodamage dataset $town/ortho.tif --labels $town/reference.geojson -o dataset
          geodamage plugin
      - run: python -m pip install hypothesis playwright pypdfium2 pytest
      # A plain install has no torch, which explain needs.
      - run: python -m pytest tests/test_{labels,merging,format_1}.py -k "not explain"
