#!/usr/bin/env bash
# Installs PyTorch, RMM and CUB under build/peers, runs tests/peers on them with $VMMREF or else
# build/release/vmmref, and lints the adapters, which need their headers. No GPU and no CUDA Toolkit
# is needed.
set -euo pipefail
cd "$(dirname "$0")/.."
ci/install-packages.sh test lint fuzz
cmake --preset release --log-level=WARNING
cmake --build --preset release -j "$(nproc)" --target vmmref

peers=$PWD/build/peers
site=$peers/site
old_site=$peers/torch-2.8
oldest_site=$peers/torch-2.4

# unpack FOLDER PACKAGE... does nothing if the folder has just these packages already.
unpack() {
  local folder=$1 scratch=$1.download
  shift
  [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]] || return 0
  rm -rf "$folder" "$scratch"
  python3 -m venv "$scratch"
  "$scratch/bin/pip" download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    --dest "$scratch/wheels" "$@"
  # The allocator is in libc10 and libc10_cuda. The other libraries would take a gigabyte.
  python3 - "$scratch"/wheels/*.whl "$folder" <<'EOF'
import sys, zipfile
for wheel in map(zipfile.ZipFile, sys.argv[1:-1]):
    wanted = [name for name in wheel.namelist() if not name.startswith("torch/lib/libtorch")]
    wheel.extractall(sys.argv[-1], wanted)
EOF
  rm -r "$scratch"
  echo "$*" >"$folder/installed"
}
# This release reads host memory that it has freed, which the command must notice.
unpack "$old_site" torch==2.8.0 'nvidia-cuda-runtime-cu12==12.8.*' 'nvidia-cuda-nvcc-cu12==12.8.*' &
unpacking=$!
# This one fails an assertion, but only on a device as large as its settings.
unpack "$oldest_site" torch==2.4.1 'nvidia-cuda-runtime-cu12==12.1.*' 'nvidia-cuda-nvcc-cu12==12.1.*' &
unpacking_oldest=$!
unpack "$site" torch==2.11.0 librmm-cu13==25.10.0 'rapids-logger==0.1.*' \
  'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*' 'nvidia-cuda-cccl==13.0.*'
wait "$unpacking"
wait "$unpacking_oldest"

lint_adapters() {
  local flags=(-std=c++20 -Wall -Wextra -Wshadow -Iinclude -isystem "$site/nvidia/cu13/include")
  clang-tidy --quiet src/adapters/plugins/torch.cpp -- "${flags[@]}" -fno-caret-diagnostics \
    -isystem "$site/torch/include" -DVMMREF_TORCH_VERSION=211
  # Clang 14 cannot parse RMM's headers.
  g++ -fsyntax-only -Werror "${flags[@]}" -isystem "$site/librmm/include/rapids" \
    -isystem "$site/librmm/include" -isystem "$site/rapids_logger/include" \
    -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE src/adapters/plugins/rmm.cpp
  clang-tidy --quiet src/adapters/plugins/cub.cpp -- "${flags[@]}" -fno-caret-diagnostics \
    -isystem "$site/nvidia/cu13/include/cccl"
}
lint_adapters &
linting=$!

VMMREF=${VMMREF:-$PWD/build/release/vmmref} VMMREF_CACHE=$peers/cache VMMREF_PEERS=$site \
  VMMREF_OLD_TORCH=$old_site VMMREF_OLDEST_TORCH=$oldest_site \
  python3 -B -m unittest discover --verbose tests/peers
wait "$linting"
