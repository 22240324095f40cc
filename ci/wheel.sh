#!/usr/bin/env bash
# Builds a manylinux_2_28 wheel in build/wheel/dist, and has auditwheel check it. It needs micromamba,
# for conda-forge's compiler and its sysroot with glibc 2.28.
set -euo pipefail
cd "$(dirname "$0")/.."
ci/install-packages.sh package
work=$PWD/build/wheel
tag=manylinux_2_28_x86_64

conda_prefix() {
  [[ -d $1/conda-meta ]] || micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}"
}
conda_prefix "$work/tools" gxx_linux-64=12 sysroot_linux-64=2.28 cli11 fmt libboost-headers nlohmann_json zlib
conda_prefix "$work/old" --no-deps libstdcxx-ng=7.5
if [[ ! -x $work/venv/bin/auditwheel ]]; then
  python3 -m venv "$work/venv"
  "$work/venv/bin/pip" install --quiet --disable-pip-version-check auditwheel patchelf
fi

# Such a system has an old libstdc++. A whole copy of our own would keep its exceptions apart from
# those of PyTorch or a subject, so only what the old one lacks is linked in.
compiler=$work/tools/bin/x86_64-conda-linux-gnu-g++
mkdir -p "$work/link"
echo "INPUT(\"$work/old/lib/libstdc++.so.6\" \"$("$compiler" -print-file-name=libstdc++.a)\")" >"$work/link/libstdc++.so"

rm -rf "$work/plain" "$work/dist"
# conda-forge's specs would put the compiler's folder into each RPATH. These are GCC's own.
"$compiler" -dumpspecs >"$work/link/specs"
CXX=$compiler CXXFLAGS='' LDFLAGS="-specs=$work/link/specs -L$work/link -Wl,--exclude-libs,libstdc++.a" \
  "$work/venv/bin/pip" wheel --quiet --disable-pip-version-check --wheel-dir "$work/plain" \
  -C build-dir="$work/build" -C cmake.define.CMAKE_PREFIX_PATH="$work/tools" \
  -C cmake.define.CMAKE_INSTALL_RPATH_USE_LINK_PATH=OFF .

PATH=$work/venv/bin:$PATH auditwheel repair --only-plat --plat $tag --wheel-dir "$work/dist" "$work"/plain/*.whl
# The stand-ins need only each other, so nothing may have been copied in.
if python3 -m zipfile --list "$work"/dist/*.whl | grep '\.libs/'; then exit 1; fi
ls "$work"/dist/*$tag.whl
