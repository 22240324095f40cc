#!/usr/bin/env bash
# Runs generated programs with faults on the C++ allocator and on the proved model, and compares
# them after each call. On a difference it prints the program, and exits with 1.
# Usage: ci/compare.sh [CALLS [SEED]]
set -euo pipefail
cd "$(dirname "$0")/.."
model=build/proof/compare.exe
[[ -x $model && -z $(find proof -newer $model) ]] || ci/prove.sh >&2
cmake --preset release --log-level=WARNING >&2
cmake --build --preset release -j "$(nproc)" --target transcribe >&2
build/release/proof/transcribe "${1:-1000000}" "${2:-1}" | $model
