#!/usr/bin/env bash
# Gathers into .whl the wheels that run.sh needs on a Linux machine with no network. That machine must
# have torch, transformers, accelerate, peft, pytest, hypothesis, and the usual scientific packages.
# Usage: benchmarks/gpu/wheels.sh [THAT MACHINE'S PYTHON VERSION]
set -euo pipefail
cd "$(dirname "$0")/../.."
options=(--quiet --only-binary=:all: --python-version "${1:-3.12}" --implementation cp --dest .whl)
for platform in manylinux_2_28 manylinux_2_17 manylinux2014; do
    options+=(--platform "${platform}_x86_64")
done
mkdir -p .whl
rm -f .whl/*.whl
# pydantic needs one exact version of its core, so pip chooses its dependencies.
python3 -m pip download "${options[@]}" pydantic
python3 -m pip download "${options[@]}" --no-deps \
    ansel beautifulsoup4 docstring-parser et-xmlfile faker lemminflect openpyxl orjson \
    platformdirs pyahocorasick pyoxigraph pyyaml rdflib soupsieve SPARQLWrapper tenacity tomli-w xlrd
du -sh .whl
