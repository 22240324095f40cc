#!/usr/bin/env bash
# Installs PyTorch and RMM under build/peers, runs tests/peers on them with build/release/vmmref,
# and lints the adapters, which need their headers. No GPU and no CUDA Toolkit is needed.
set -euo pipefail
cd "$(dirname "$0")/.."
ci/install-packages.sh test lint
cmake --preset release --log-level=WARNING
cmake --build --preset release -j "$(nproc)" --target vmmref

packages=(torch==2.11.0 librmm-cu13==25.10.0 'rapids-logger==0.1.*'
  'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*')
peers=$PWD/build/peers
site=$peers/site
if [[ $(cat "$peers/installed" 2>/dev/null) != "${packages[*]}" ]]; then
  rm -rf "$peers"
  python3 -m venv "$peers/venv"
  "$peers/venv/bin/pip" download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    --dest "$peers/wheels" "${packages[@]}"
  # The allocator is in libc10 and libc10_cuda. The other libraries would take a gigabyte.
  python3 - "$peers"/wheels/*.whl "$site" <<'EOF'
import sys, zipfile
for wheel in map(zipfile.ZipFile, sys.argv[1:-1]):
    wanted = [name for name in wheel.namelist() if not name.startswith("torch/lib/libtorch")]
    wheel.extractall(sys.argv[-1], wanted)
EOF
  rm -r "$peers/wheels" "$peers/venv"
  echo "${packages[*]}" >"$peers/installed"
fi

lint_adapters() {
  local flags=(-std=c++20 -Wall -Wextra -Wshadow -Iinclude -isystem "$site/nvidia/cu13/include")
  clang-tidy --quiet src/adapters/plugins/torch.cpp -- "${flags[@]}" -fno-caret-diagnostics \
    -isystem "$site/torch/include" -DVMMREF_TORCH_VERSION=211
  # Clang 14 cannot parse RMM's headers.
  g++ -fsyntax-only -Werror "${flags[@]}" -isystem "$site/librmm/include/rapids" \
    -isystem "$site/librmm/include" -isystem "$site/rapids_logger/include" \
    -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE src/adapters/plugins/rmm.cpp
}
lint_adapters &
linting=$!

VMMREF=$PWD/build/release/vmmref VMMREF_CACHE=$peers/cache VMMREF_PEERS=$site \
  python3 -B -m unittest discover --verbose tests/peers
wait "$linting"
