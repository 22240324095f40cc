(* What is proved. docs/proof.md says each in words. Each holds for all valid settings, after every
   history: any calls, with any answers from the driver. [run] and [step] are in model/Heap.v.

   The statements use these definitions from facts/:

     Tiling.v     tiles, inside        Housing.v    identity, content
     Merging.v    coalesced, good      Soundness.v  touches, guards
     Choosing.v   best_fit             Histories.v  lives_on
     Paging.v     obtainable           Counting.v   live_blocks, other_blocks, backed_bytes
     Promise.v    pages_touched *)
From Vmmref Require Export Promise SystemBooks.

Definition index_is_true l := Permutation (index l) (other_blocks l).
Definition owners h := map identity (live_blocks (lay h)).
Definition has_no_fault e := Forall (fun a => fst a = Yes) (answers e).

Section Theorems.
Context {config : settings} {V : valid config}.

Definition report_is_true r h :=
  let live := live_blocks (lay h) in let free := other_blocks (lay h) in
  (forall b, In b free -> st b = Clean) /\
  allocated_bytes r = sum size live /\
  pinned_bytes r = sum size (filter is_pinned live) /\
  reserved_bytes r = handed (dev (bak h)) * page /\
  total_free_bytes r = sum size free /\
  max_free_bytes r = fold_right Z.max 0 (map size free) /\
  backed_free_bytes r = sum (backed_bytes (bak h)) free.

Variable history : list event.
Local Notation h := (run history).
Let S : sound h := run_sound history.
Let T : tiled (lay h) := sound_tiled h S.

(** * 1. The structure *)

Theorem tiling :
  tiles 0 (blocks (lay h)) (top (lay h)) /\ top (lay h) <= room /\ (page | top (lay h)) /\
  forall b, In b (blocks (lay h)) -> (alignment | lo b) /\ (alignment | hi b).
Proof.
  splits; [now apply tiled_tiles|apply T..|]. now intros b (_ & ? & ? & _)%(tiled_shaped _ T).
Qed.

Theorem no_mergeable_neighbours : coalesced (lay h).
Proof. apply S. Qed.

Theorem free_index : index_is_true (lay h).
Proof. apply index_permutation, T. Qed.

Theorem disjoint :
  NoDup (live_blocks (lay h)) /\
  forall a, In a (live_blocks (lay h)) -> 0 < asked_for a <= size a /\
  forall b, In b (live_blocks (lay h)) -> a = b \/ hi a <= lo b \/ hi b <= lo a.
Proof.
  split; [now apply NoDup_filter, blocks_once|]. intros a A%in_live. split; [now apply S|].
  intros b B%in_live. apply (apart _ _ _ T); [apply A|apply B].
Qed.

Theorem live_blocks_are_backed b x : In b (live_blocks (lay h)) -> inside b x ->
  In (down x) (backed (bak h)) /\ memory (dev (bak h)) x <> Unmapped.
Proof.
  intros B%in_live [? _]%(housed_filled _ _ (sound_housed h S) b B). split; [easy|now apply S].
Qed.

(** * 3. The statistics *)

Theorem statistics :
  now (requested (sta h)) = sum asked_for (live_blocks (lay h)) /\
  now (allocated (sta h)) = sum size (live_blocks (lay h)) /\
  now (reserved (bak h)) = handed (dev (bak h)) * page /\
  peak (reserved (bak h)) = high (dev (bak h)) * page /\
  handed (dev (bak h)) = len (backed (bak h)) + spares (bak h) /\
  now (reserved (bak h)) <= Z.max 0 limit.
Proof.
  rewrite <- !total_live, (reserved_true _ (sound_stocked h S)). cbn [now peak].
  splits; try easy; try apply S. destruct (within_limit _ (sound_stocked h S)) as [->|]; lia.
Qed.

(** * 4. Contents *)

Theorem contents b x : In b (live_blocks (lay h)) -> inside b x ->
  memory (dev (bak h)) x = content b x.
Proof. intros B%in_live. apply (housed_filled _ _ (sound_housed h S) b B). Qed.

(** * 5. Streams *)

Theorem ordered j x : In j (unfinished (lan h)) -> touches j x ->
  memory (dev (bak h)) x <> Unmapped /\
  exists b, In b (blocks (lay h)) /\ inside b x /\ guards (busy (lan h)) j x b.
Proof.
  intros J X. split; [now apply S, (sound_jobs h S j J)|]. exists (holder (lay h) x).
  destruct (holder_in _ x T) as [B ?]; [eapply job_in_arena; eauto|]. splits; try easy. now apply S.
Qed.

(** * One more call *)

Variable e : event.
Local Notation result := (fst (step h e)).
Local Notation h' := (snd (step h e)).

Theorem peaks :
  forall g, g = requested \/ g = allocated ->
  peak (g (sta h')) =
  match op e with ResetPeaks => now (g (sta h')) | _ =>
    Z.max (peak (g (sta h))) (now (g (sta h'))) end.
Proof.
  pose proof (proj2 (step_spec h e S)) as R. destruct (op e) eqn:E; intros g [-> | ->];
    try (now apply R);
  unfold step, step_with; now rewrite E.
Qed.

Theorem failure_loses_nothing :
  result <> Ok \/ op e = Compact \/ op e = Trim -> Permutation (owners h') (owners h).
Proof.
  pose proof (step_fails h e S) as F. destruct (step h e). intros Same%F. apply permutation_by_sums.
  intros f. unfold owners. rewrite !sum_map, <- !total_live. apply Same.
Qed.

Theorem a_block_lives_until_it_is_freed b :
  In b (live_blocks (lay h)) -> (forall n, op e = Free n -> is_named n b = false) ->
  exists c, In c (live_blocks (lay h')) /\ lives_on b c.
Proof. setoid_rewrite in_live. now apply step_keeps. Qed.

Theorem errors_are_the_drivers : has_no_fault e -> result <> DriverError.
Proof.
  pose proof (step_fails h e S) as F. destruct (step h e). intros ? E.
  now apply (proj2 F E (pages_allowed e)).
Qed.

(** * One more request *)

Variables (n bytes s : Z) (by_handle : bool).
Hypothesis Request : op e = Allocate n bytes s by_handle.
Hypothesis Positive : 0 < bytes.
Local Notation o := (Owner n bytes s [] by_handle 0).

Lemma request_spec :
  match result with
  | Ok => exists m, follows (begin e h) m /\ serves o m h'
  | OutOfMemory r => follows (begin e h) h' /\
      exists out obtained, r = make_report o out obtained h' /\ given_up o (begin e h) out h'
  | _ => True end.
Proof.
  unfold step, step_with. rewrite Request. replace (bytes <=? 0) with false by lia.
  pose proof (allocate_spec o (fired e) _ (begin_sound e h S) Positive). now destruct (fst _).
Qed.

(* 2. [l] is the layout after the settling and sliding that the request has done. *)
Theorem the_best_fit_is_chosen : result = Ok -> exists l p,
  good l /\ Permutation (map identity (live_blocks l)) (owners h) /\
  best_fit l (size_for o) s p /\ lay h' = place l p (Live o) /\
  Permutation (live_blocks (lay h')) (Block (start p) (stop p) (Live o) :: live_blocks l).
Proof.
  intros E. pose proof request_spec as R. rewrite E in R.
  destruct R as (m & [Sm Same _ _] & [_ L _ Total]).
  exists (lay m), (spot_for o m). splits; [apply Sm| |now apply choose_best, Sm|easy|];
  apply permutation_by_sums; intros f; unfold owners; cbn [sum]; rewrite ?sum_map, <- !total_live;
  [apply Same|rewrite Total; apply Z.add_comm].
Qed.

(* 5. *)
Theorem only_own_work_is_unfinished b j x :
  In b (blocks (lay h')) -> st b = Live o -> In j (unfinished (lan h')) -> touches j x ->
    inside b x ->
  on_stream j = s.
Proof.
  intros B St J Touch X. pose proof (sound_guarded _ (proj1 (step_spec h e S)) b B j x J Touch X)
    as G.
  unfold guards in G. rewrite St in G. now destruct G.
Qed.

Variable r : report.
Hypothesis Refused : result = OutOfMemory r.

(* 3. *)
Theorem oom_report : report_is_true r h'.
Proof.
  pose proof request_spec as R. rewrite Refused in R.
  destruct R as ([S' _ _ _] & out & obtained & -> & Rest & _).
  set (m := h') in *. clearbody m. pose proof (sound_tiled m S') as T'.
  destruct (sound_counted m S') as [_ A M _ _].
  assert (Clean : forall b, In b (other_blocks (lay m)) -> st b = Clean).
  { intros b [[|C]%Rest ?]%filter_In; [lia|]. unfold is_clean in C. now destruct (st b). }
  unfold report_is_true. cbn [make_report allocated_bytes pinned_bytes reserved_bytes
    total_free_bytes max_free_bytes backed_free_bytes].
  rewrite A, M. splits; [easy|apply total_live|..].
  - rewrite sum_filter, <- total_live. apply Z.sub_move_r. unfold total. rewrite <- sum_plus.
    apply sum_ext.
    intros b _. unfold if_live, is_pinned, movable_size. ifs; lia.
  - now rewrite (reserved_true _ (sound_stocked m S')).
  - rewrite sum_others, (tiles_size _ _ _ (tiled_tiles _ T')). lia.
  - apply largest_permutation, Permutation_map, permutation_by_sums. intros f.
    rewrite sum_filter, (sum_permutation _ _ _ (index_permutation _ (tiled_listed _ T'))).
    apply sum_ext.
    intros b C%Clean. unfold is_clean. now rewrite C.
  - symmetry. apply backed_free; apply S'.
Qed.

(** * 6. The promise *)

Hypothesis NoFault : has_no_fault e.
Hypothesis HasAddresses : why r <> AddressSpace.
Hypothesis Remaps : remaps = true.
Local Notation cannot_have pages := (~ obtainable (pages_allowed e) pages).
Local Notation live_bytes := (sum size (live_blocks (lay h))).

Lemma refusal_spec : sound h' /\ all at_rest (lay h') /\ same_owners (lay h) (lay h') /\
  live_bytes = total size (lay h') /\ hopeless (pages_allowed e) o (lay h') (sta h') /\
  (compacts = true -> no_pins (lay h) -> straggler (lay h') 0 = None).
Proof.
  pose proof request_spec as R. rewrite Refused in R.
  destruct R as ([S' Same Stats _] & out & obtained & E & Rest & Why).
  destruct (Why (pages_allowed e)) as [->|[]]; [easy|now rewrite E in HasAddresses|].
  splits; try easy.
  rewrite <- (allocated_true _ _ (sound_counted _ S')), Stats, <- total_live. symmetry. apply S.
Qed.

Theorem promise_if_all_can_move :
  compacts = true -> (forall b, In b (live_blocks (lay h)) -> is_movable b = true) ->
  cannot_have (up (live_bytes + size_for o)).
Proof.
  intros ? Movable. assert (no_pins (lay h)) by (intros b ?%in_live; auto).
  destruct refusal_spec as (? & ? & ? & -> & ? & ?).
  apply hopeless_packed; eauto using no_pins_kept.
Qed.

Theorem promise_beside_pinned_blocks : let p := choose (lay h') (size_for o) s in
  cannot_have (up (live_bytes + size_for o)) \/
  cannot_have (len (pages_touched (lay h') (start p) (stop p))).
Proof.
  destruct refusal_spec as (? & ? & _ & -> & [|[]]%hopeless_pages & _); auto.
Qed.
End Theorems.

(** * The system path *)

Theorem system_statistics `{settings} history : let p := run_system history in
  now (requested (own_stats p)) = sum asked_for (given p) /\
  now (allocated (own_stats p)) = sum size (given p) /\
  now (own_reserved p) = sum raw_size (given p) + sum raw_size (unreturned p).
Proof. apply system_books. Qed.
