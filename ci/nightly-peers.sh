#!/usr/bin/env bash
# Installs the peers that are too large for each push under build/heavy-peers, as their users do,
# and runs the tests that need them. No GPU and no CUDA Toolkit is needed.
set -euo pipefail
cd "$(dirname "$0")/.."
ci/install-packages.sh test package
cmake --preset release --log-level=WARNING
cmake --build --preset release -j "$(nproc)" --target vmmref

peers=$PWD/build/heavy-peers
# install NAME PIP_ARGUMENT...
install() {
  python3 -m venv "$peers/$1"
  "$peers/$1/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: "${@:2}"
}
install vllm --no-deps vllm==0.35.0
install cupy cupy-cuda13x==14.2.0 'nvidia-cuda-runtime==13.0.*'
for version in 0.5.1 1.1.1 1.3.1; do
  install "cuda.core-$version" "cuda-core==$version" 'cuda-bindings==13.*'
done
install torch 'torch==2.11.*'
install tinygrad tinygrad==0.14.0
install jax 'jax==0.10.*' 'jax-cuda13-plugin==0.10.*' 'nvidia-cuda-runtime==13.0.*'

cd tests/peers
VMMREF=$peers/../release/vmmref VMMREF_CACHE=$peers/cache VMMREF_HEAVY_PEERS=$peers \
  python3 -B -m unittest --verbose test_others.Heavy
