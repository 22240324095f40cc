#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu, and does nothing if nothing is.
# Usage: ci/install-packages.sh [build] [test] [bench] [package] [lint] [fuzz] [mutate] [prove]
set -euo pipefail

declare -A groups=(
  [build]="binutils g++ make cmake libboost-dev libcli11-dev libfmt-dev nlohmann-json3-dev zlib1g-dev"
  [test]="libgmock-dev libgtest-dev librapidcheck-dev python3"
  [bench]="libbenchmark-dev"
  [package]="ccache python3-venv"
  [lint]="libbenchmark-dev clang-format clang-tidy git python3-venv"
  [mutate]="clang libclang-rt-dev llvm lld ninja-build ccache libgtest-dev librapidcheck-dev python3"
  [fuzz]="clang libclang-rt-dev llvm python3"
  [prove]="coq"
)
# Ubuntu 22.04 lacks these two names: its clang brings the runtime, and the properties then skip.
optional=" librapidcheck-dev libclang-rt-dev "

wanted=()
for group in "${@:-build}"; do
  [[ -v groups[$group] ]] || { echo "unknown group '$group'; use: ${!groups[*]}" >&2; exit 2; }
  read -ra packages <<<"${groups[build]} ${groups[$group]}"
  wanted+=("${packages[@]}")
done
if ! command -v apt-get >/dev/null; then
  echo "No apt here, so these, or their equivalents, are taken as installed: ${wanted[*]}" >&2
  exit 0
fi

missing=()
for package in "${wanted[@]}"; do
  [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed" ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
echo "Installing: ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq || echo "Could not refresh the package lists; trying anyway." >&2
available=()
for package in "${missing[@]}"; do
  if [[ $optional != *" $package "* ]] || [[ -n $(apt-cache show "$package" 2>/dev/null) ]]; then
    available+=("$package")
  fi
done
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${available[@]}" >/dev/null
