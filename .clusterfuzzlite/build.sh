#!/bin/bash
# Builds the fuzzers as OSS-Fuzz and ClusterFuzzLite expect. docs/fuzzing.md shows a local run.
set -euo pipefail
: "${CXX:?}" "${CXXFLAGS:?}" "${LIB_FUZZING_ENGINE:?}" "${OUT:?}" "${SRC:?}" "${WORK:?}"

project=$SRC/vmmref
build=$WORK/vmmref-build

# The fuzzers run on an image without our packages, and CXXFLAGS selects libc++, which a packaged
# libfmt was not built for. So fmt comes from its headers and zlib from its archive. There is no C
# to compile, and so no use for CC.
cmake -S "$project" -B "$build" \
  -DCMAKE_CXX_COMPILER="$CXX" \
  -DCMAKE_CXX_FLAGS="$CXXFLAGS" \
  -DVMMREF_FUZZERS=ON \
  -DVMMREF_FUZZING_ENGINE="$LIB_FUZZING_ENGINE" \
  -DVMMREF_FMT_TARGET=fmt::fmt-header-only \
  -DZLIB_USE_STATIC_LIBS=ON
cmake --build "$build" --target fuzzers --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

mkdir -p "$OUT"
for fuzzer in "$build"/fuzz/*_fuzzer; do
  name=$(basename "$fuzzer" _fuzzer)
  cp "$fuzzer" "$OUT/"
  rm -f "$OUT/${name}_fuzzer_seed_corpus.zip"
  zip -qj "$OUT/${name}_fuzzer_seed_corpus.zip" "$project/fuzz/corpus/$name"/*
  dictionary=$project/fuzz/dictionaries/$name.dict
  if [[ -f $dictionary ]]; then
    cp "$dictionary" "$OUT/${name}_fuzzer.dict"
  fi
done
