(* The theorems can fail. Paddle once left its free index as it was before a compaction, so that the
   OOM report was wrong and the next request followed a dead entry. This is the model with that
   fault, and a history that shows it. *)
From Vmmref Require Import Theorems.

Definition MiB := 2 ^ 20.
#[local] Instance small : settings := {|
  page := 2 * MiB; alignment := 256; min_split := 0; padding := 0; room := 64 * MiB;
  limit := 4 * MiB; device_bytes := 4 * MiB; remaps := true; compacts := true |}.

Theorem some_settings_are_valid : valid small.
Proof. split; try easy; [now exists 8192|now exists 32]. Qed.

Definition forgetful_compact h :=
  let (o, h') := compact h in
  (o, Heap (Layout (blocks (lay h')) (index (lay h)) (top (lay h'))) (bak h') (sta h') (lan h')
    (has_room h')).
Definition wrong_step := step_with forgetful_compact.
Definition wrong_run history := fold_left (fun h e => snd (wrong_step h e)) history fresh.

(* Another process has half of the device, so there is one page. No call fails but for that. *)
Definition call operation := Event operation [] 1 [].
Definition prelude := map call [Allocate 1 MiB 0 true; Allocate 2 (MiB / 2) 0 true; Free 1].
Definition too_large := call (Allocate 3 (7 * MiB / 4) 0 true).
Definition largest_free result := match result with OutOfMemory r => max_free_bytes r | _ => 0 end.

Theorem the_model_reports_the_new_hole : largest_free (fst (step (run prelude) too_large)) =
  3 * MiB / 2.
Proof. now vm_compute. Qed.

Theorem free_index_is_refuted : ~ index_is_true (lay (wrong_run (prelude ++ [too_large]))).
Proof. intros P%Permutation_length. now vm_compute in P. Qed.

Theorem oom_report_is_refuted : exists r,
  let wrong := wrong_step (wrong_run prelude) too_large in
  fst wrong = OutOfMemory r /\ max_free_bytes r = MiB /\ ~ report_is_true r (snd wrong).
Proof.
  eexists. cbn zeta. splits; [vm_compute; reflexivity..|].
  intros (_ & _ & _ & _ & _ & Largest & _). now vm_compute in Largest.
Qed.

(* The dead entry is where block 2 now lies, and the next request is given its bytes. *)
Theorem contents_are_refuted :
  let first_byte history := memory (dev (bak (wrong_run history))) 0 in
  first_byte (prelude ++ [too_large]) = Byte 2 0 /\
  first_byte (prelude ++ [too_large; call (Allocate 4 MiB 0 true)]) = Byte 4 0.
Proof. now vm_compute. Qed.
