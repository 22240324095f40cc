(* place cuts a live block out of free space, and keeps a layout good. So do the moves and the
   resizing that compaction builds from it. *)
From Vmmref Require Export Merging.

Section Placing.
Context {config : settings} {V : valid config}.

Definition rest_of p := Z.max (stop p) (clean_to p).
(* The spot lies in one block that is not live, or begins in the last and grows the arena. *)
Record is_spot l p : Prop := {
  spot_free : is_live (holder l (start p)) = false;
  spot_order : 0 <= start p < stop p /\ start p <= top l /\ new_top p <= room;
  spot_aligned : aligned (start p) /\ aligned (stop p) /\ aligned (clean_to p) /\
    (page | new_top p);
  spot_end : new_top p = top l /\ rest_of p <= hi (holder l (start p)) \/
             top l <= new_top p /\ hi (holder l (start p)) = top l /\ rest_of p = new_top p }.

Lemma hole_spec l x : tiled l -> 0 <= x <= top l -> let h := holder l x in
  0 <= lo h <= x /\ x <= hi h <= top l /\ aligned (lo h) /\ aligned (hi h) /\
  (lo h < hi h -> In h (blocks l) /\ x < hi h) /\
  forall f, sum f (blocks (unlink h l)) = sum f (blocks l) - if hi h <=? lo h then 0 else f h.
Proof.
  intros T X h. destruct (Z.eq_dec x (top l)).
  - unfold h. rewrite holder_out by (easy || lia). cbn. pose proof (tiled_paged l T).
    splits; auto; try lia. intros f. rewrite without_absent; [ifs; lia|].
    intros I%(in_arena l _ T). cbn in I. lia.
  - destruct (holder_in l x T) as [I Inside]; [lia|]. fold h in I, Inside. unfold inside in Inside.
    pose proof (in_arena l h T I). destruct (tiled_shaped l T h I) as (? & ? & ? & _).
    splits; try easy; try lia. intros f. cbn. rewrite sum_without by easy. ifs; lia.
Qed.
Lemma part_islands b a z i : In i (islands (part b a z)) ->
  fst i < snd i /\ exists j, In j (islands b) /\ i = (Z.max a (fst j), Z.min z (snd j)).
Proof.
  unfold islands. cbn. destruct (st b); try easy.
  intros [(j & <- & ?)%in_map_iff ?]%filter_In. split; [lia|eauto].
Qed.
Lemma part_shaped b a z : shaped b -> a < z -> aligned a -> aligned z -> shaped (part b a z).
Proof.
  intros (_ & _ & _ & I) ? ? ?. unfold shaped. splits; try easy.
  intros i (? & j & (? & ? & ? & ?)%I & ->)%part_islands. cbn in *. splits; auto; lia.
Qed.
Lemma part_free b a z : is_live (part b a z) = is_live b.
Proof. unfold is_live. cbn. now destruct (st b). Qed.

Lemma place_spec l p o : tiled l -> is_spot l p ->
  let l' := place l p (Live o) in let b := Block (start p) (stop p) (Live o) in
  good l' /\ top l' = new_top p /\ (forall g, total g l' = total g l + g b) /\
  forall Q, joins Q -> parts Q -> all Q l -> Q b -> Q (Block (stop p) (rest_of p) Clean) ->
    all Q l'.
Proof.
  intros T [Free Order (? & ? & ? & ?) End] l' b. unfold place in l'. fold (rest_of p) in l'.
  destruct (hole_spec l (start p) T) as (? & ? & ? & ? & Real & Sum); [lia|].
  set (h := holder l (start p)) in *. assert (stop p <= rest_of p) by (unfold rest_of; lia).
  assert (aligned (rest_of p)) by (unfold rest_of; auto). cbn [fold_right] in l'.
  set (m := link _ _) in l'. assert (Top : top m = new_top p) by (unfold m; now rewrite !top_link).
  destruct (merge_spec m) as (G & Top' & Total & Keeps).
  { split; rewrite ?Top; try easy; try lia; unfold m.
    - do 4 apply listed_link. apply (listed_unlink h), T.
    - repeat apply all_link; [..|apply (all_unlink _ h), T]; cbn [lo hi part]; intros ?; try easy;
      apply part_shaped; try easy; apply T, Real; lia.
    - intros x. rewrite !sum_link. cbn [blocks with_top]. rewrite Sum, (tiled_once l T).
      unfold at_byte. cbn [lo hi part].
      assert (E : forall a z, (if z <=? a then 0 else if between a z x then 1 else 0) =
                              Z.b2z (between a z x)) by (intros; unfold between; ifs; lia).
      rewrite !E. clear - Order End H3 H4 H7. unfold between. ifs; lia. }
  unfold l'. splits; [easy|lia| |].
  - intros g. rewrite Total. unfold total, m. rewrite !sum_link. cbn [blocks with_top]. rewrite Sum.
    unfold if_live at 1 2 3 4 6. rewrite !part_free, Free. cbn. fold b. ifs; lia.
  - intros Q J Parts All ? ?. apply Keeps; [easy|]. unfold m.
    repeat apply all_link; [..|now apply (all_unlink _ h)]; cbn [lo hi part]; intros ?; try easy;
    apply Parts; try easy; try lia; apply All, Real; lia.
Qed.

(** * While no free is pending *)

Definition calm l := good l /\ all at_rest l.
Definition vacant l a z := forall c, owns l c -> hi c <= a \/ z <= lo c.

Lemma vacant_hole l a z : calm l -> 0 <= a < z -> z <= top l -> vacant l a z ->
  let h := holder l a in In h (blocks l) /\ is_clean h = true /\ lo h <= a /\ z <= hi h.
Proof.
  intros [[T C] R] ? ? Vacant h.
  assert (K : forall x, a <= x < z ->
    In (holder l x) (blocks l) /\ inside (holder l x) x /\ is_clean (holder l x) = true).
  { intros x X. destruct (holder_in l x T) as [I Inside]; [lia|]. splits; try easy.
    destruct (R _ I) as [Live|]; [|easy]. specialize (Vacant _ (conj I Live)). unfold inside in *.
    lia. }
  destruct (K a) as (I & Inside & Clean); [lia|]. fold h in I, Inside, Clean. unfold inside in *.
  splits; try easy. destruct (Z_le_dec z (hi h)); [easy|].
  destruct (K (hi h)) as (I' & ? & Clean'); [lia|].
  pose proof (C _ _ I I') as M. rewrite clean_mergeable in M by easy.
  destruct (apart l _ _ T I I') as [E|]; [rewrite <- E in *|]; lia.
Qed.
Lemma clean_free b : is_clean b = true -> is_live b = false.
Proof. unfold is_clean, is_live. now destruct (st b). Qed.

Definition moved_to b to := Block to (to + size b) (st b).

Lemma relocate_spec l b to : calm l -> owns l b -> aligned to -> 0 <= to -> to + size b <= top l ->
  (forall c, owns l c -> c <> b -> hi c <= to \/ to + size b <= lo c) ->
  let l' := relocate l b to in
  calm l' /\ top l' = top l /\
  forall g, total g l' = total g l - if_live g b + if_live g (moved_to b to).
Proof.
  intros [[T _] R] [B Live] ? ? ? Others. destruct (tiled_shaped l T b B) as (? & ? & ? & _).
  destruct (change_spec l b Clean T B eq_refl) as (G & Top & Total & Keeps). unfold relocate.
  set (m := change l b Clean) in *.
  assert (Rm : all at_rest m) by (apply Keeps; [apply joins_at_rest|easy|now right]).
  destruct (vacant_hole m to (to + size b)) as (_ & Free%clean_free & _ & End);
    try (easy || unfold size in *; lia).
  { intros c [[-> [=]]|[]]%(owns_after l m b _ c T (fun _ => B) Total). auto. }
  unfold moved_to. unfold is_live in Live. destruct (st b) as [o| | |] eqn:St; try easy.
  destruct (place_spec m (Spot to (to + size b) to (top l)) o (proj1 G))
    as (G' & Top' & Total' & Keeps').
  { pose proof (tiled_top l T). pose proof (tiled_paged l T).
    split; unfold rest_of, size in *; cbn; try easy; splits; auto; lia. }
  unfold calm. splits; try easy.
  - apply Keeps'; [apply joins_at_rest|apply parts_at_rest|easy|now left|now right].
  - intros g. rewrite Total', Total. cbn. lia.
Qed.

Lemma merge_calm l m t : tiled m -> all at_rest m -> top m = t ->
  (forall g, total g m = total g l) ->
  calm (merge m) /\ top (merge m) = t /\ forall g, total g (merge m) = total g l.
Proof.
  intros (G & Top & Total & Keeps)%merge_spec R <- E. unfold calm. splits; auto using joins_at_rest.
  intros g. now rewrite Total.
Qed.
Lemma grow_spec l t : calm l -> top l < t <= room -> (page | t) ->
  calm (grow l t) /\ top (grow l t) = t /\ forall g, total g (grow l t) = total g l.
Proof.
  intros [[T _] R] ? ?. pose proof (tiled_top l T). pose proof (tiled_paged l T). apply merge_calm.
  - split; rewrite ?top_link; cbn [top with_top]; try easy; try lia.
    + apply listed_link, T.
    + apply all_link; [|apply T]. unfold shaped. cbn. intros. splits; auto; easy.
    + intros x. rewrite sum_link. cbn [blocks with_top]. rewrite (tiled_once l T).
      unfold at_byte, between. cbn. ifs; lia.
  - apply all_link; [now right|easy].
  - apply top_link.
  - intros g. unfold total. rewrite sum_link. cbn. ifs; lia.
Qed.
Lemma shrink_spec l t : calm l -> 0 <= t < top l -> (page | t) -> vacant l t (top l) ->
  calm (shrink l t) /\ top (shrink l t) = t /\ forall g, total g (shrink l t) = total g l.
Proof.
  intros C ? ? Vacant. destruct (vacant_hole l t (top l) C) as (I & Free%clean_free & ? & ?);
    try easy.
  destruct C as [[T _] R]. unfold shrink. set (h := holder l t) in *. pose proof (tiled_top l T).
  pose proof (in_arena l h T I). pose proof (tiled_shaped l T h I) as S. apply merge_calm.
  - split; rewrite ?top_link; cbn [top with_top]; try easy; try lia.
    + apply listed_link, (listed_unlink h), T.
    + apply all_link; [|apply (all_unlink _ h), T]. intros. apply part_shaped; auto. apply S.
    + intros x. rewrite sum_link. cbn [blocks with_top unlink].
      rewrite sum_without, (tiled_once l T) by easy. unfold at_byte, between. cbn [lo hi part].
      ifs; lia.
  - apply all_link; [|now apply (all_unlink _ h)]. intros. apply parts_at_rest; auto; lia.
  - apply top_link.
  - intros g. unfold total. rewrite sum_link. cbn [blocks with_top unlink].
    rewrite sum_without by easy.
    unfold if_live at 1 3. rewrite part_free, Free. ifs; lia.
Qed.
End Placing.
