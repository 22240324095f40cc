#!/usr/bin/env bash
# Tries the wheel with the installed peers, `cmake --install` with find_package and a fuzz target, and
# FetchContent, all outside the checkout.
# Usage: ci/package.sh [WHEEL]. Without one, pip builds it for this machine.
set -euo pipefail
wheel=${1:+$(realpath "$1")}
cd "$(dirname "$0")/.."
checkout=$PWD
ci/install-packages.sh test package fuzz
cmake --preset release --log-level=WARNING >/dev/null
cmake --build --preset release -j "$(nproc)" >/dev/null
work=$(mktemp -d)
trap 'wait; rm -rf "$work"' EXIT

# consumer NAME CMAKE_ARGUMENT... builds and tests tests/package/consumer.
consumer() {
  local build=$work/$1 absent=(fmt CLI11 nlohmann_json ZLIB)
  absent=("${absent[@]/#/-DCMAKE_DISABLE_FIND_PACKAGE_}")
  cmake -S tests/package/consumer -B "$build" --log-level=WARNING --no-warn-unused-cli \
    -DCMAKE_CXX_FLAGS=-O0 "${absent[@]/%/=ON}" "${@:2}"
  cmake --build "$build" >/dev/null
  ctest --test-dir "$build" --output-on-failure --no-tests=error | grep -Ev '^ *Start |Passed'
}
consumer fetched -DFETCH=ON -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
  -DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON &
fetching=$!

cmake --install build/release --prefix "$work/first place" >/dev/null
mv "$work/first place" "$work/prefix"
consumer found -DCMAKE_PREFIX_PATH="$work/prefix"

# A fuzz target finds a fault behind one size.
CXX=clang++ cmake -S tests/package/fuzzed -B "$work/fuzzed" --log-level=WARNING \
  -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build "$work/fuzzed" >/dev/null
VMMREF=$work/prefix/bin/vmmref VMMREF_FUZZED=$work/fuzzed PYTHONPATH=tests/cli \
  python3 -B -m unittest discover tests/package/fuzzed

python3 -m venv "$work/venv"
# In a folder beside build/release, it finds that build's objects in a compiler cache.
"$work/venv/bin/pip" install --quiet --disable-pip-version-check -C build-dir=build/pip "${wheel:-.}"
VMMREF=$(echo "$work"/venv/lib/python3*/site-packages/vmmref/bin/vmmref) ci/peers.sh

cd "$work"
unset VMMREF_HOME PYTHONPATH
export PATH=$work/venv/bin:$PATH VMMREF_TEST_PLUGIN=$work/plugin.so
c++ -shared -fPIC -o plugin.so "$checkout/tests/cli/plugin.cpp" \
  -L venv/lib/python3*/site-packages/vmmref/lib/vmmref -lcudart
python -B -m unittest discover "$checkout/tests/package"
python -B -m unittest discover "$checkout/tests/python" test_reports.py
VMMREF=$work/venv/bin/vmmref PYTHONPATH=$checkout/tests/cli python -B -m unittest test_static_runtime
VMMREF=$(echo "$work"/venv/lib/python3*/site-packages/vmmref/bin/vmmref) PYTHONPATH=$checkout/tests/cli \
  python -B -m unittest test_files ${wheel:+test_threads}
vmmref check "python:$checkout/examples/subjects/buckets.py" --programs 40
prefix/bin/vmmref check plugin.so --alloc plugin_alloc --free plugin_free --programs 40
wait "$fetching"
