(* merge, free and settle keep a layout tiled, and leave it coalesced. *)
From Vmmref Require Export Tiling.

Section Merging.
Context {config : settings} {V : valid config}.

Definition coalesced l := forall a b,
  In a (blocks l) -> In b (blocks l) -> hi a = lo b -> mergeable a b = false.
Definition good l := tiled l /\ coalesced l.
(* Properties of a block that joining, or cutting, cannot spoil. *)
Definition joins (Q : block -> Prop) := forall a b,
  shaped a -> shaped b -> hi a = lo b -> mergeable a b = true -> Q a -> Q b -> Q (join a b).
Definition parts (Q : block -> Prop) := forall b a z,
  is_live b = false -> Q b -> lo b <= a -> z <= hi b -> Q (part b a z).

Lemma fuse_keeps (Q : Z * Z -> Prop) spans :
  (forall i j, Q i -> Q j -> snd i = fst j -> Q (fst i, snd j)) ->
  (forall i, In i spans -> Q i) -> forall i, In i (fuse spans) -> Q i.
Proof.
  intros F. rewrite <- !Forall_forall. induction 1 as [|i rest Qi _ IH]; cbn; [constructor|].
  destruct IH as [|j more]; [auto|]. destruct (_ =? _) eqn:E; [apply Z.eqb_eq in E|]; auto.
Qed.
Lemma join_islands (Q : Z * Z -> Prop) a b :
  (forall i j, Q i -> Q j -> snd i = fst j -> Q (fst i, snd j)) ->
  (forall c, c = a \/ c = b ->
     (is_clean c = true -> Q (lo c, hi c)) /\ forall i, In i (islands c) -> Q i) ->
  forall i, In i (islands (join a b)) -> Q i.
Proof.
  intros F C i I. apply (fuse_keeps Q (known_clean a ++ known_clean b) F).
  - unfold known_clean. intros j [J|J]%in_app_iff;
      [destruct (C a) as [X Y]|destruct (C b) as [X Y]];
    auto; if_in J; auto; destruct J as [<-|[]]; apply X; lia.
  - unfold islands, join in I. cbn [st] in I. now destruct (st a), (st b).
Qed.
Lemma joins_shaped : joins shaped.
Proof.
  intros a b A B E _ _ _. pose proof A as (? & ? & ? & IA). pose proof B as (? & ? & ? & IB).
  unfold shaped. splits; try (cbn; easy || lia). apply join_islands; cbn [lo hi join fst snd].
  - intuition lia.
  - intros c [->| ->]; (split; [|intros i I; apply IA in I || apply IB in I]); intuition lia.
Qed.
Lemma mergeable_free a b : mergeable a b = true ->
  is_live a = false /\ is_live b = false /\ is_live (join a b) = false.
Proof. unfold mergeable, is_usable, is_live. cbn. now destruct (st a), (st b). Qed.
Lemma clean_mergeable a b : is_clean a = true -> is_clean b = true -> mergeable a b = true.
Proof. unfold mergeable, is_clean. now destruct (st a), (st b). Qed.

Definition merged l l' :=
  top l' = top l /\ (forall g, total g l' = total g l) /\ forall Q, joins Q -> all Q l -> all Q l'.

Lemma join_step l a b : tiled l -> In a (blocks l) -> In b (blocks l) -> hi a = lo b ->
  mergeable a b = true ->
  let l' := link (join a b) (unlink a (unlink b l)) in
  tiled l' /\ merged l l' /\ len (blocks l') < len (blocks l).
Proof.
  intros T A B E M l'. pose proof (in_arena l a T A). pose proof (in_arena l b T B).
  assert (S : forall f, sum f (blocks l') = sum f (blocks l) + f (join a b) - f a - f b).
  { intros f. unfold l'. rewrite sum_link. cbn [blocks unlink lo hi join].
    rewrite !sum_without; [ifs; lia|easy|]. apply still_in; [easy|intros ->; lia]. }
  assert (K : forall Q, joins Q -> all Q l -> all Q l').
  { intros Q J All. apply all_link; auto using all_unlink. intros _. apply J; auto; now apply T. }
  assert (Top : top l' = top l) by exact (top_link _ _).
  unfold merged. splits; try easy.
  - split; rewrite ?Top; try apply T.
    + apply listed_link, listed_unlink, listed_unlink, T.
    + apply K; [apply joins_shaped|apply T].
    + intros x. rewrite S, <- (tiled_once l T). unfold at_byte at 2 3 4, between. cbn. ifs; lia.
  - intros g. unfold total. rewrite S. unfold if_live at 2 3 4.
    destruct (mergeable_free a b M) as (-> & -> & ->). lia.
  - specialize (S (fun _ => 1)). rewrite !sum_const in S. lia.
Qed.

Lemma merge_spec l : tiled l -> good (merge l) /\ merged l (merge l).
Proof.
  intros T0. unfold merge.
  apply (loop_rule (fun l' => tiled l' /\ merged l l') (fun l' => good l' /\ merged l l')
           (fun l => len (blocks l))); [now unfold merged|lia|unfold len; lia|].
  intros m (T & Top & Total & Keeps). pose proof (fun a b =>
    tiles_pairs _ _ _ a b (tiled_tiles m T)) as Pairs.
  assert (Step : forall a b, In (a, b) (combine (blocks m) (tl (blocks m))) ->
    mergeable a b = true ->
    let m' := link (join a b) (unlink a (unlink b m)) in
    (tiled m' /\ merged l m') /\ len (blocks m') < len (blocks m)).
  { intros a b (A & B & E)%Pairs M. destruct (join_step m a b T A B E M)
      as (? & (? & Total' & ?) & ?).
    cbn zeta. unfold merged. splits; auto; [lia|]. intros g. now rewrite Total'. }
  unfold first_pair. destruct (find _ _) as [[a b]|] eqn:F1.
  { apply find_some in F1 as [I [? ?]%andb_prop]. apply Step; auto using clean_mergeable. }
  clear F1. destruct (find _ _) as [[a b]|] eqn:F.
  { apply find_some in F as []. now apply Step. }
  unfold good, merged. splits; auto. intros a b A B E. apply (find_none _ _ F (a, b)).
  now apply Pairs.
Qed.

Lemma change_spec l b new : tiled l -> In b (blocks l) -> islands (Block (lo b) (hi b) new) = [] ->
  let l' := change l b new in let b' := Block (lo b) (hi b) new in
  good l' /\ top l' = top l /\ (forall g, total g l' = total g l - if_live g b + if_live g b') /\
  forall Q, joins Q -> all Q l -> Q b' -> all Q l'.
Proof.
  intros T B None l' b'. pose proof (in_arena l b T B). set (m := link b' (unlink b l)).
  assert (S : forall f, sum f (blocks m) = sum f (blocks l) - f b + f b').
  { intros f. unfold m. rewrite sum_link. cbn [blocks unlink lo hi b']. rewrite sum_without by easy.
    ifs; lia. }
  assert (Top : top m = top l) by exact (top_link _ _).
  destruct (merge_spec m) as (G & Top' & Total & Keeps).
  { split; rewrite ?Top; try apply T.
    - apply listed_link, listed_unlink, T.
    - apply all_link; [|apply all_unlink, T]. intros _.
      destruct (tiled_shaped l T b B) as (? & ? & ? & _).
      unfold shaped. fold b' in None. now rewrite None.
    - intros x. rewrite S, <- (tiled_once l T). unfold at_byte. cbn. lia. }
  change l' with (merge m). splits; [easy|lia| |].
  - intros g. rewrite Total. apply S.
  - intros Q J All New. apply Keeps, all_link; auto using all_unlink.
Qed.

Lemma change_all_spec f l : tiled l ->
  let each b := Block (lo b) (hi b) (f (st b)) in let l' := change_all f l in
  (forall b, is_live (each b) = is_live b /\ incl (islands (each b)) (islands b)) ->
  good l' /\ top l' = top l /\ (forall g, total g l' = total (fun b => g (each b)) l) /\
  forall Q, joins Q -> all (fun b => Q (each b)) l -> all Q l'.
Proof.
  intros T each l' F. set (m := Layout (map each (blocks l)) (map each (index l)) (top l)).
  assert (K : forall Q : block -> Prop, all (fun b => Q (each b)) l -> all Q m).
  { intros Q All c (b & <- & ?)%in_map_iff. now apply All. }
  destruct (merge_spec m) as (G & Top & Total & Keeps).
  { split; try apply T.
    - destruct (tiled_listed l T) as [S E]. split; cbn.
      + clear - S. induction S; cbn; constructor; [easy|]. now apply Forall_map.
      + intros g. rewrite !sum_map, E. apply sum_ext. intros b _. now rewrite (proj1 (F b)).
    - apply K. intros b (? & ? & ? & I)%(tiled_shaped l T). unfold shaped. splits; try easy.
      intros i ?%F. now apply I.
    - intros x. cbn [blocks m]. rewrite sum_map. apply T. }
  change l' with (merge m). splits; auto. intros g. rewrite Total. unfold total. cbn [blocks m].
  rewrite sum_map. apply sum_ext. intros b _. unfold if_live. now rewrite (proj1 (F b)).
Qed.

(* No free is pending. *)
Definition at_rest b := is_live b = true \/ is_clean b = true.
Lemma joins_at_rest : joins at_rest.
Proof.
  intros a b _ _ _. unfold at_rest, mergeable, is_live, is_clean. cbn.
  destruct (st a), (st b); intuition easy.
Qed.
Lemma parts_at_rest : parts at_rest.
Proof. intros b a z _. unfold at_rest, is_live, is_clean. cbn. now destruct (st b). Qed.
End Merging.
