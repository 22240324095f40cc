#!/usr/bin/env bash
# clang-format, clang-tidy, ruff and mypy, with warnings as errors. The C++ style is that of
# clang-format 14, which Debian 12 has.
set -euo pipefail
cd "$(dirname "$0")/.."
ci/install-packages.sh test lint
files() { git ls-files --cached --others --exclude-standard "$@"; }

files '*.h' '*.cpp' | xargs clang-format --dry-run --Werror

if [[ ! -x build/lint/bin/mypy ]]; then
  python3 -m venv build/lint
  build/lint/bin/pip install --quiet --disable-pip-version-check 'ruff==0.14.*' 'mypy==1.18.*'
fi
build/lint/bin/ruff check --quiet .
build/lint/bin/ruff format --quiet --diff .
files '*.py' ':!tests' | xargs build/lint/bin/mypy --strict --cache-dir build/lint/cache

# Version 22 skips system headers, and so takes half the time of Debian's, which passes too.
if command -v micromamba >/dev/null; then
  tools=$PWD/build/lint/clang
  [[ -x $tools/bin/clang-tidy ]] ||
    micromamba create --quiet --yes --prefix "$tools" --channel conda-forge 'clang-tools=22.1' clang-22 ||
    echo "Could not install clang-tidy 22; using the system's." >&2
  PATH=$tools/bin:$PATH
fi
cmake --preset asan --log-level=WARNING >/dev/null
# The plugins need their peers' headers, so ci/peers.sh lints them.
files '*.cpp' ':!src/adapters/plugins' | xargs ci/tidy.py build/asan
