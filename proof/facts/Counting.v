(* From sums to the plain forms in which Theorems.v speaks: permutations, and counts of bytes. *)
From Coq Require Export Permutation.
From Vmmref Require Export Histories.

Lemma permutation_by_sums a b : (forall f : block -> Z, sum f a = sum f b) -> Permutation a b.
Proof.
  intros E. apply (Permutation_count_occ same_block). intros c. apply Nat2Z.inj.
  enough (K : forall list, Z.of_nat (count_occ same_block list c) = sum (fun d =>
    is d c) list) by now rewrite !K.
  unfold is. induction list as [|d list]; cbn [count_occ sum]; [easy|].
  destruct (same_block d c); lia.
Qed.
Lemma sum_permutation {A} (f : A -> Z) a b : Permutation a b -> sum f a = sum f b.
Proof. induction 1; cbn; lia. Qed.

Definition live_blocks l := filter is_live (blocks l).
Definition other_blocks l := filter (fun b => negb (is_live b)) (blocks l).
Lemma in_live l b : In b (live_blocks l) <-> owns l b.
Proof. apply filter_In. Qed.
Lemma total_live g l : total g l = sum g (live_blocks l).
Proof. symmetry. apply sum_filter. Qed.
Lemma sum_others g l : sum g (other_blocks l) = sum g (blocks l) - total g l.
Proof.
  unfold other_blocks, total. rewrite sum_filter. apply Z.add_move_r. rewrite <- sum_plus.
  apply sum_ext. intros b _. unfold if_live. destruct (is_live b); cbn; lia.
Qed.
Lemma index_permutation l : listed l -> Permutation (index l) (other_blocks l).
Proof.
  intros [_ E]. apply permutation_by_sums. intros f. unfold other_blocks. rewrite E, sum_filter.
  apply sum_ext. intros b _. now destruct (is_live b).
Qed.
Lemma largest_permutation a b : Permutation a b -> fold_right Z.max 0 a = fold_right Z.max 0 b.
Proof. induction 1; cbn; lia. Qed.

(* How many of the block's bytes lie from a to z. *)
Definition overlap a z b := Z.max 0 (Z.min z (hi b) - Z.max a (lo b)).
Lemma tiles_overlap a z list : forall x y, tiles x list y ->
  sum (overlap a z) list = Z.max 0 (Z.min z y - Z.max a x).
Proof.
  induction list as [|b list IH]; cbn; intros x y T; [lia|]. destruct T as (? & ? & T).
  rewrite (IH _ _ T). apply tiles_in in T as [? _]. unfold overlap. lia.
Qed.
Lemma tiles_size list : forall x y, tiles x list y -> sum size list = y - x.
Proof.
  induction list as [|b list IH]; cbn; intros x y T; [lia|]. rewrite (IH _ y) by apply T.
  unfold size. lia.
Qed.

Section Counting.
Context {config : settings} {V : valid config}.
Let P := page_positive.

Definition backed_bytes k b := sum (fun p => overlap (p * page) ((p + 1) * page) b) (backed k).

Lemma pages_overlap a b n :
  sum (fun p => overlap (p * page) ((p + 1) * page) b) (map (fun i => a + Z.of_nat i) (seq 0 n)) =
  overlap (a * page) ((a + Z.of_nat n) * page) b.
Proof.
  induction n as [|n IH]; [unfold overlap; cbn; lia|]. rewrite seq_S, map_app. cbn [map].
  rewrite <- (sum_permutation _ _ _ (Permutation_cons_append _ _)). cbn [sum Nat.add]. rewrite IH.
  unfold overlap. pose proof (pages_le 0 (Z.of_nat n)). lia.
Qed.
Lemma live_is_backed l k b : tiled l -> housed l k -> owns l b -> backed_bytes k b = size b.
Proof.
  intros T H B. pose proof (in_arena l b T (proj1 B)). pose proof (down_spec (lo b)).
  pose proof (up_spec (hi b)).
  transitivity (sum (fun p => overlap (p * page) ((p + 1) * page) b)
    (filter (between (down (lo b)) (up (hi b))) (backed k))).
  { rewrite sum_filter. apply sum_ext. intros p _. unfold between, overlap.
    pose proof (touched_iff (lo b) (hi b) p). ifs; lia. }
  rewrite (sum_permutation _ _ (range (down (lo b)) (up (hi b)))).
  - unfold range. rewrite pages_overlap. pose proof (touched_by_byte (lo b) (hi b) (lo b)).
    rewrite Z2Nat.id by lia. unfold overlap, size. lia.
  - apply NoDup_Permutation; [apply NoDup_filter, H|apply nodup_range|]. intros p.
    rewrite filter_In, in_range. unfold between. split; [lia|].
    split; [eauto using owned_pages|lia].
Qed.
Lemma backed_free l k : tiled l -> housed l k ->
  sum (backed_bytes k) (other_blocks l) = len (backed k) * page - total size l.
Proof.
  intros T H. rewrite sum_others, (total_ext _ size) by eauto using live_is_backed. f_equal.
  unfold backed_bytes. rewrite sum_swap, <- sum_const. apply sum_ext.
  intros p ?%(housed_inside _ _ H).
  rewrite (tiles_overlap _ _ _ _ _ (tiled_tiles l T)). destruct (tiled_paged l T) as [t ?].
  pose proof (pages_le t p). pose proof (pages_le (p + 1) t). lia.
Qed.
End Counting.
