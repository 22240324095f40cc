(* The model as OCaml. Numbers stay Coq's own, so nothing is replaced by code that is not proved. *)
From Coq Require Import ExtrOcamlBasic.
From Vmmref Require Import SystemPath.

Extraction "model.ml" fresh step fresh_system step_system.
