#!/usr/bin/env bash
# Installs what is missing, builds build/release/vmmref, and replays a real trace on a tight device.
set -euo pipefail
cd "$(dirname "$0")/.."
ci/install-packages.sh build
cmake --preset release --log-level=WARNING >&2
cmake --build --preset release -j "$(nproc)" >&2
build/release/vmmref replay traces/gpt2_train.native.pickle.gz --capacity 23.7GiB
