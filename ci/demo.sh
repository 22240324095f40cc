#!/usr/bin/env bash
# Installs what is missing, builds build/release/vmmref, replays a real trace under the checks, and explains a real OOM.
set -euo pipefail
cd "$(dirname "$0")/.."
ci/install-packages.sh build
cmake --preset release --log-level=WARNING >&2
cmake --build --preset release -j "$(nproc)" >&2
build/release/vmmref replay traces/gpt2_train.native.pickle.gz
build/release/vmmref explain traces/gpt2_full.native.pickle.gz --no-torch
