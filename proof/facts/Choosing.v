(* The search of the index finds the best fit among the blocks, and a spot that can be placed. *)
From Vmmref Require Export Placing.

Section Choosing.
Context {config : settings} {V : valid config}.
Let P := page_positive.

Definition is_least (among : block -> Prop) b :=
  among b /\ forall c, among c -> size b < size c \/ size b = size c /\ lo b <= lo c.
Definition fitting_block l n s b := In b (blocks l) /\ is_usable s b = true /\ n <= size b.
Definition fitting_island l n i := In i (all_islands l) /\ n <= size i.
(* The request has the low n bytes of the span, or all if too little would remain. *)
Definition takes p n a z := start p = a /\ stop p = if min_split <=? z - a - n then a + n else z.

(* The rule "place", said of the blocks and not of the index. *)
Inductive best_fit l n s p : Prop :=
| in_block b : is_least (fitting_block l n s) b ->
    takes p n (lo b) (hi b) -> clean_to p = lo b -> new_top p = top l -> best_fit l n s p
| in_island i : (forall b, ~ fitting_block l n s b) -> is_least (fitting_island l n) i ->
    takes p n (lo i) (hi i) -> clean_to p = hi i -> new_top p = top l -> best_fit l n s p
| by_growth : (forall b, ~ fitting_block l n s b) -> (forall i, ~ fitting_island l n i) ->
    new_top p = Z.min room (up (shore l s + n + padding) * page) -> clean_to p = new_top p ->
    takes p n (shore l s) (Z.max (new_top p) (shore l s + n)) -> best_fit l n s p.

Lemma least_spec (among : block -> Prop) list : (forall b, In b list <-> among b) ->
  match least list with Some b => is_least among b | None => forall b, ~ among b end.
Proof.
  intros E.
  enough (K : match least list with Some b => is_least (fun b => In b list) b | None =>
    list = [] end).
  { destruct (least list); [unfold is_least in *; now setoid_rewrite <- E|subst; now intros b ?%E].
    }
  clear E. induction list as [|a list IH]; cbn [least]; [easy|]. destruct (least list) as [b|].
  - destruct IH as [I L]. unfold is_before. ifs; (split; [cbn; auto|intros c [<-|?%L]; lia]).
  - subst. split; [now left|intros c [<-|[]]; lia].
Qed.
Lemma usable_free s b : is_usable s b = true -> is_live b = false.
Proof. unfold is_usable, is_live. now destruct (st b). Qed.
Lemma island_spec l i : tiled l -> In i (all_islands l) ->
  let h := holder l (lo i) in
  st i = Clean /\ In h (blocks l) /\ is_live h = false /\ In (lo i, hi i) (islands h) /\
  0 <= lo h <= lo i /\ lo i < hi i <= hi h /\ hi h <= top l /\ aligned (lo i) /\ aligned (hi i).
Proof.
  intros T (b & B & ([a z] & <- & I)%in_map_iff)%in_flat_map. cbn.
  destruct (tiled_shaped l T b B) as (_ & _ & _ & S). specialize (S _ I). cbn in S.
  pose proof (in_arena l b T B). rewrite (holder_is l b) by (easy || unfold inside; lia).
  splits; try easy; try lia. unfold islands, is_live in *. now destruct (st b).
Qed.

Lemma choose_best l n s : tiled l -> best_fit l n s (choose l n s).
Proof.
  intros T. unfold choose. set (fitting := filter _).
  assert (A := least_spec (fitting_block l n s) (fitting (index l))).
  assert (B := least_spec (fitting_island l n) (fitting (all_islands l))).
  lapply A; [clear A; intros A|]. lapply B; [clear B; intros B|].
  - destruct (least (fitting (index l))); [|destruct (least _)];
    [eapply in_block|eapply in_island|eapply by_growth]; eauto; easy.
  - intros i. unfold fitting, fitting_island. rewrite filter_In, andb_true_iff, Z.leb_le.
    split; [tauto|]. intros [I ?]. unfold is_usable. now rewrite (proj1 (island_spec l i T I)).
  - intros b. unfold fitting, fitting_block. rewrite filter_In, in_index, andb_true_iff, Z.leb_le
      by apply T.
    pose proof (usable_free s b). tauto.
Qed.

(* Each byte of the old arena that the spot makes live or clean is in an island, or else the request
   gets it and its stream may use it. *)
Definition is_safe l s p := forall x, start p <= x < rest_of p -> x < top l ->
  let h := holder l (start p) in
  In h (blocks l) /\ inside h x /\
  (is_usable s h = true /\ x < stop p \/ exists i, In i (islands h) /\ fst i <= x < snd i).

Lemma shore_spec l s : tiled l -> let a := shore l s in let h := holder l a in
  0 <= a <= top l /\ aligned a /\ is_live h = false /\ hi h = top l /\
  (a = top l \/ In h (blocks l) /\ lo h = a /\ is_usable s h = true \/
   exists i, In i (all_islands l) /\ lo i = a /\ hi i = top l).
Proof.
  intros T. pose proof (tiled_top l T). pose proof (tiled_paged l T). unfold shore.
  assert (Top := holder_out l (top l) T ltac:(lia)). destruct (is_usable _ _) eqn:U.
  - destruct (Z.eq_dec (top l) 0).
    + rewrite (holder_out l (top l - 1)) by (easy || lia). cbn. rewrite Top. splits; auto; lia.
    + destruct (holder_in l (top l - 1) T) as [I X]; [lia|]. set (b := holder l (top l - 1)) in *.
      pose proof (in_arena l b T I). destruct (tiled_shaped l T b I) as (_ & ? & _).
      unfold inside in X.
      cbn zeta. rewrite (holder_is l b) by (easy || unfold inside; lia).
      splits; eauto using usable_free; lia.
  - destruct (find _ _) as [i|] eqn:F; cbn zeta; [|rewrite Top; splits; auto; lia].
    apply find_some in F as [I ?%Z.eqb_eq]. pose proof (island_spec l i T I). cbn zeta in *.
    splits; try tauto; try lia. eauto 6.
Qed.

Lemma choose_spec l n s : tiled l -> 0 < n -> aligned n -> let p :=
  choose l n s in stop p <= room ->
  is_spot l p /\ is_safe l s p /\ start p + n <= stop p <= new_top p /\ top l <= new_top p /\
  (top l < stop p \/ new_top p = top l).
Proof.
  intros T ? ? p Room. pose proof (tiled_top l T). pose proof (tiled_paged l T).
  destruct (choose_best l n s T) as [b [(I & U & N) _] [Start Stop] CleanTo Top
    |i _ [[I N] _] [Start Stop] CleanTo Top|NoBlock NoIsland Top CleanTo [Start Stop]];
  fold p in Start, Stop, CleanTo, Top; clearbody p; unfold size in *.
  - pose proof (in_arena l b T I). destruct (tiled_shaped l T b I) as (_ & ? & ? & _).
    assert (E : holder l (lo b) = b) by (apply holder_is; easy || unfold inside; lia).
    assert (aligned (stop p)) by (rewrite Stop; ifs; auto).
    assert (lo b + n <= stop p <= hi b) by (if_in Stop; lia). clear Stop.
    splits; try lia; [split|intros x]; unfold rest_of, inside; rewrite ?Start, ?CleanTo, ?Top, ?E;
    eauto using usable_free; try lia. intros. splits; try easy; lia.
  - destruct (island_spec l i T I) as (_ & ? & ? & ? & ? & ? & ? & ? & ?).
    assert (aligned (stop p)) by (rewrite Stop; ifs; auto).
    assert (lo i + n <= stop p <= hi i) by (if_in Stop; lia). clear Stop.
    splits; try lia; [split|intros x]; unfold rest_of, inside; rewrite ?Start, ?CleanTo, ?Top;
    auto; try lia. intros. splits; try easy; try lia. right. exists (lo i, hi i). cbn.
    split; [easy|lia].
  - destruct (shore_spec l s T) as (? & ? & ? & End & Kind). set (a := shore l s) in *.
    assert (top l < a + n).
    { destruct Kind as [|[(I & ? & U)|(i & I & ? & ?)]]; [lia|..]; apply Z.nle_gt; intros ?;
      [apply (NoBlock (holder l a))|apply (NoIsland i)]; repeat split; auto; unfold size; lia. }
    pose proof (up_spec (a + n + padding)). pose proof padding_natural.
    assert ((page | new_top p)) by (rewrite Top; apply Z.min_case; auto using room_paged).
    assert (aligned (stop p)) by (rewrite Stop; ifs; auto).
    assert (a + n <= stop p <= new_top p /\ new_top p <= room) by (if_in Stop; lia). clear Stop Top.
    splits; try lia; [split|intros x]; unfold rest_of, inside; rewrite ?Start, ?CleanTo;
    try (splits; auto; lia). intros. destruct Kind as [|[(I & ? & U)|(i & I & <- & Shore)]];
      [lia|..].
    + splits; try easy; lia.
    + destruct (island_spec l i T I) as (_ & ? & _ & ? & ? & _). splits; try easy; try lia.
      right. exists (lo i, hi i). cbn. split; [easy|lia].
Qed.
End Choosing.
