(* Where placement meets backing: each live block has its pages and its own bytes. *)
From Vmmref Require Export Choosing Providing.

Definition content b x := match st b with Live o => Byte (name o) (x - lo b) | _ => Junk end.
(* All that there is to a live block, but for its address if it may move. *)
Definition identity b := if is_movable b then moved_to b 0 else b.
Definition same_owners l l' :=
  forall g, total (fun b => g (identity b)) l' = total (fun b => g (identity b)) l.

Lemma total_ext f g l : (forall b, owns l b -> f b = g b) -> total f l = total g l.
Proof. intros E. apply sum_ext. intros b ?. unfold if_live. ifs; [now apply E|easy]. Qed.
Lemma total_is f c l : 0 < total (fun b => is c (f b)) l <-> exists b, owns l b /\ c = f b.
Proof.
  split.
  - intros (b & I & E)%sum_witness. unfold if_live in E. if_in E; [|easy].
    destruct (is_spec c (f b)) as [[]|]; [now exists b|lia].
  - intros (b & [I Live] & ->). eapply Z.lt_le_trans; [|apply sum_term; [|exact I]]; unfold if_live.
    + now rewrite Live, is_self.
    + intros c _. pose proof (is_spec (f b) (f c)). ifs; lia.
Qed.
Lemma owns_mapped f l l' c : (forall g, total g l' = total (fun b => g (f b)) l) ->
  owns l' c <-> exists b, owns l b /\ c = f b.
Proof. intros E. now rewrite owns_total, E, total_is. Qed.
Lemma same_owners_trans a b c : same_owners a b -> same_owners b c -> same_owners a c.
Proof. intros A B g. now rewrite B. Qed.
Lemma same_owners_total a b : (forall g, total g b = total g a) -> same_owners a b.
Proof. intros E g. apply E. Qed.
Lemma same_owners_in l l' b : same_owners l l' -> owns l' b ->
  exists c, owns l c /\ identity b = identity c.
Proof. intros E ?. apply total_is. rewrite <- E. apply total_is. eauto. Qed.
Lemma identity_moved b to : is_movable b = true -> identity (moved_to b to) = identity b.
Proof.
  unfold identity. change (is_movable (moved_to b to)) with (is_movable b). intros ->.
  unfold moved_to, size. cbn. f_equal. lia.
Qed.
Lemma identity_facts b : st (identity b) = st b /\ size (identity b) = size b.
Proof. unfold identity, moved_to, size. ifs; cbn; split; easy || lia. Qed.
Lemma movable_live b : is_movable b = true -> is_live b = true.
Proof. unfold is_movable, is_live. now destruct (st b). Qed.

Definition no_pins l := forall b, owns l b -> is_movable b = true.
Lemma no_pins_kept l l' : same_owners l l' -> no_pins l -> no_pins l'.
Proof.
  intros E N b (c & M%N & Same%(f_equal st))%(same_owners_in _ _ _ E).
  rewrite !(proj1 (identity_facts _)) in Same. unfold is_movable. now rewrite Same.
Qed.

Section Housing.
Context {config : settings} {V : valid config}.

Definition is_filled k b :=
  forall x, inside b x -> In (down x) (backed k) /\ memory (dev k) x = content b x.
Record housed l k : Prop := {
  housed_stocked : stocked k;
  housed_inside : forall p, In p (backed k) -> 0 <= p * page < top l;
  housed_filled : forall b, owns l b -> is_filled k b }.

Lemma idle_clean l b x : tiled l -> is_idle l (down x) = true -> In b (blocks l) -> inside b x ->
  is_clean b = true.
Proof.
  intros T (c & C & E)%existsb_exists B X. apply in_index in C as [C _]; [|apply T].
  pose proof (down_spec x).
  rewrite (unique l b c x) by (easy || unfold inside; lia). lia.
Qed.
Lemma idle_unowned l b x : tiled l -> owns l b -> inside b x -> is_idle l (down x) = false.
Proof.
  intros T [B Live] X. destruct (is_idle _ _) eqn:E; [|easy].
  now rewrite (clean_free b (idle_clean l b x T E B X)) in Live.
Qed.
Lemma still_filled idle k k' b : keeps idle k k' -> is_filled k b ->
  (forall x, inside b x -> idle (down x) = false) -> is_filled k' b.
Proof. intros [] F Used x X. destruct (F x X) as [? <-]. auto. Qed.
Lemma housed_dwindles idle l k k' : housed l k -> dwindles idle k k' ->
  (forall b x, owns l b -> inside b x -> idle (down x) = false) -> housed l k'.
Proof. intros [] [K ?] ?. split; [apply K|auto|eauto using still_filled]. Qed.
Lemma owned_pages l k b p : tiled l -> housed l k -> owns l b ->
  down (lo b) <= p < up (hi b) -> In p (backed k).
Proof.
  intros T H B (x & X & <-)%touching_byte; [now apply (housed_filled l k H b)|].
  now apply (in_arena l b T), B.
Qed.
Lemma touched_in_arena t a z p : 0 <= a -> z <= t -> down a <= p < up z ->
  0 <= p * page < t.
Proof. rewrite touched_iff. pose proof (pages_le 0 p). pose proof (pages_le (p + 1) 0). lia. Qed.
End Housing.
