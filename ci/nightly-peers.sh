#!/usr/bin/env bash
# Installs the peers that are too large for each push under build/heavy-peers, as their users do,
# and runs the tests that need them on the manylinux wheel. No GPU and no CUDA Toolkit is needed.
set -euo pipefail
cd "$(dirname "$0")/.."
ci/install-packages.sh test package

peers=$PWD/build/heavy-peers
# install NAME PIP_ARGUMENT...
install() {
  python3 -m venv "$peers/$1"
  "$peers/$1/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: "${@:2}"
}
wheel=.
if command -v micromamba >/dev/null; then
  wheel=$(ci/wheel.sh | tail -n 1)
  ci/package.sh "$wheel"
fi
install vmmref --force-reinstall "$wheel"
install vllm --no-deps vllm==0.35.0
install cupy cupy-cuda13x==14.2.0 'nvidia-cuda-runtime==13.0.*'
for version in 0.5.1 1.1.1 1.3.1; do
  install "cuda.core-$version" "cuda-core==$version" 'cuda-bindings==13.*'
done
install torch 'torch==2.11.*' numpy
install torch-2.16 'torch==2.16.*' numpy
install tinygrad tinygrad==0.14.0
install jax 'jax==0.10.*' 'jax-cuda13-plugin==0.10.*' 'nvidia-cuda-runtime==13.0.*'

VMMREF_HOME=$(echo "$peers"/vmmref/lib/python3*/site-packages/vmmref)
export VMMREF_HOME VMMREF=$VMMREF_HOME/bin/vmmref VMMREF_CACHE=$peers/cache
(cd tests/peers && VMMREF_HEAVY_PEERS=$peers python3 -B -m unittest --verbose test_others.Heavy)
for torch in torch torch-2.16; do
  PYTHONPATH=tests/cli:tests/plugin "$peers/$torch/bin/python" -B -m unittest --verbose test_torch
done
