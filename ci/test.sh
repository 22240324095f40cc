#!/usr/bin/env bash
# Installs what is missing, and runs the tests under ASan and UBSan. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."
ci/install-packages.sh test
cmake --preset asan --log-level=WARNING -DVMMREF_WERROR="${CI:-OFF}"
cmake --build --preset asan -j "$(nproc)"
ctest --test-dir build/asan -j "$(nproc)" --output-on-failure --no-tests=error --timeout 600 "$@"
