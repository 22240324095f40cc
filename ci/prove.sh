#!/usr/bin/env bash
# Checks the proof in proof/ with Coq, and extracts its model for ci/compare.sh. It fails unless each
# theorem rests on nothing but Coq's own logic.
set -euo pipefail
cd "$(dirname "$0")/.."
ci/install-packages.sh prove

if grep -rnwE 'Admitted|admit|Abort|Axioms?|Parameters?|Conjectures?' --include='*.v' proof; then
  echo "The proof has a gap or an axiom." >&2
  exit 1
fi
rm -rf build/proof
mkdir -p build
cp -r proof build/proof
cd build/proof
coq_makefile -R . Vmmref ./*.v ./*/*.v -o Makefile
make --silent -j "$(nproc)" >/dev/null

mapfile -t theorems < <(sed -nE 's/^Theorem (\w+).*/\1/p' Theorems.v Refuted.v)
{
  echo 'From Vmmref Require Import Theorems Refuted.'
  printf 'Print Assumptions %s.\n' "${theorems[@]}"
} >Assumptions.v
printed=$(coqc -R . Vmmref Assumptions.v)
if [[ $printed != "$(printf 'Closed under the global context\n%.0s' "${theorems[@]}")" ]]; then
  printf 'A theorem rests on an assumption:\n%s\n' "$printed" >&2
  exit 1
fi
ocamlfind ocamlopt -w -a -c model.mli model.ml
ocamlfind ocamlopt -w +A-4-40-41-42-44-45-70 -warn-error +A -o compare.exe model.cmx compare/compare.ml
echo "${#theorems[@]} theorems are proved, with no assumption, in $SECONDS s."
