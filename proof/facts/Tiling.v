(* What it is for a layout to be tiled, and how linking and unlinking change that. Nearly all is
   said with sums over the blocks, which each of those changes by one term. *)
From Vmmref Require Export Arithmetic Layout.

Definition inside b x := lo b <= x < hi b.
Definition at_byte x b := if between (lo b) (hi b) x then 1 else 0.
Definition is b c := if same_block b c then 1 else 0.
Definition all (Q : block -> Prop) l := forall b, In b (blocks l) -> Q b.
Definition owns l b := In b (blocks l) /\ is_live b = true.
Definition if_live (g : block -> Z) b := if is_live b then g b else 0.
Definition total g l := sum (if_live g) (blocks l).
Definition by_address := StronglySorted (fun a b => lo a <= lo b).
Definition listed l :=
  by_address (blocks l) /\
  forall f, sum f (index l) = sum (fun b => if is_live b then 0 else f b) (blocks l).
Fixpoint tiles a list z :=
  match list with b :: rest => lo b = a /\ a < hi b /\ tiles (hi b) rest z | [] => a = z end.

Lemma at_byte_spec x b : inside b x /\ at_byte x b = 1 \/ ~ inside b x /\ at_byte x b = 0.
Proof. unfold at_byte, inside, between. ifs; lia. Qed.
Lemma at_byte_nonneg x (list : list block) b : In b list -> 0 <= at_byte x b.
Proof. pose proof (at_byte_spec x b). lia. Qed.
Lemma is_self b : is b b = 1.
Proof. unfold is. now destruct (same_block b b). Qed.
Lemma is_spec b c : b = c /\ is b c = 1 \/ b <> c /\ is b c = 0.
Proof. unfold is. destruct (same_block b c); auto. Qed.
Lemma sum_is (p : block -> bool) b list :
  In b list /\ p b = true <-> 0 < sum (fun c => if p c then is b c else 0) list.
Proof.
  split.
  - intros [I E]. eapply Z.lt_le_trans; [|apply sum_term; [|exact I]]; cbn.
    + rewrite E, is_self. lia.
    + intros c _. pose proof (is_spec b c). ifs; lia.
  - intros (c & I & P)%sum_witness. destruct (is_spec b c) as [[<- _]|]; if_in P; auto; lia.
Qed.
Lemma owns_total l b : owns l b <-> 0 < total (is b) l.
Proof. apply sum_is. Qed.
Lemma in_index l b : listed l -> In b (index l) <-> In b (blocks l) /\ is_live b = false.
Proof.
  intros [_ E]. pose proof (sum_is (fun _ => true) b (index l)) as A. cbn in A. rewrite E in A.
  rewrite <- negb_true_iff, (sum_is (fun b => negb (is_live b))).
  erewrite sum_ext; [rewrite <- A; tauto|]. intros c _. cbn. now destruct (is_live c).
Qed.

Lemma in_insert b c list : In c (insert b list) <-> c = b \/ In c list.
Proof. induction list; cbn; ifs; cbn; intuition. Qed.
Lemma in_without b c list : In c (without b list) -> In c list.
Proof. induction list as [|a]; cbn; [|destruct (same_block b a)]; cbn; intuition. Qed.
Lemma still_in b c list : In c list -> c <> b -> In c (without b list).
Proof. induction list as [|a]; cbn; [|destruct (same_block b a)]; cbn; intuition congruence. Qed.
Lemma sum_without f b list : In b list -> sum f (without b list) = sum f list - f b.
Proof.
  induction list as [|a list IH]; cbn; [easy|]. destruct (same_block b a) as [->|]; [lia|].
  intros [|I]; [congruence|]. cbn. rewrite (IH I). lia.
Qed.
Lemma without_absent b list : ~ In b list -> without b list = list.
Proof. induction list as [|a]; cbn; [|destruct (same_block b a)]; intuition congruence. Qed.

Lemma sum_link f b l :
  sum f (blocks (link b l)) = (if hi b <=? lo b then 0 else f b) + sum f (blocks l).
Proof. unfold link. destruct (_ <=? _); cbn; [easy|]. induction (blocks l); cbn; ifs; cbn; lia. Qed.
Lemma top_link b l : top (link b l) = top l.
Proof. unfold link. now destruct (_ <=? _). Qed.
Lemma all_link (Q : block -> Prop) b l : (lo b < hi b -> Q b) -> all Q l -> all Q (link b l).
Proof.
  unfold link. destruct (_ <=? _) eqn:?; [easy|]. intros A B c [->|]%in_insert; [apply A; lia|auto].
Qed.
Lemma all_unlink Q b l : all Q l -> all Q (unlink b l).
Proof. intros A c ?%in_without. auto. Qed.
Lemma listed_link b l : listed l -> listed (link b l).
Proof.
  intros [S E]. split; [|intros f; rewrite sum_link, <- E; unfold link; ifs; cbn; lia].
  unfold link. destruct (_ <=? _); [easy|]. cbn. clear E.
  induction S as [|c list S IH F]; cbn; [repeat constructor|].
  destruct (_ <? _) eqn:?; repeat (constructor; try easy); try lia; rewrite Forall_forall in *.
  - intros d [->|]%in_insert; [lia|auto].
  - intros d ?%F. lia.
Qed.
Lemma listed_unlink b l : listed l -> listed (unlink b l).
Proof.
  intros L. pose proof (in_index l b L) as X. destruct L as [S E]. split; cbn.
  - clear E X. induction S as [|c list S IH F]; cbn; [constructor|].
    destruct (same_block b c); [easy|]. constructor; [easy|].
    rewrite Forall_forall in *. eauto using in_without.
  - intros f. destruct (in_dec same_block b (blocks l)), (is_live b) eqn:Live.
    1, 2: rewrite !sum_without, Live, E by tauto; lia.
    all: rewrite !without_absent by tauto; apply E.
Qed.

Lemma tiles_in list : forall a z, tiles a list z ->
  a <= z /\ forall b, In b list -> a <= lo b < hi b /\ hi b <= z.
Proof.
  induction list as [|c list IH]; cbn; intros a z T; [split; [lia|easy]|].
  destruct T as (? & ? & [? B]%IH). split; [lia|]. intros b [<-|?%B]; lia.
Qed.
Lemma tiles_pairs list : forall x z a b, tiles x list z ->
  In (a, b) (combine list (tl list)) <-> In a list /\ In b list /\ hi a = lo b.
Proof.
  induction list as [|c [|d list] IH]; intros x z a b T.
  - cbn. tauto.
  - cbn in *. intuition (subst; lia).
  - destruct T as (? & ? & T). specialize (IH _ _ a b T). destruct T as (? & ? & [_ B]%tiles_in).
    pose proof (B a). pose proof (B b). cbn in *. rewrite IH, pair_equal_spec. clear IH B.
    intuition (subst; auto; lia).
Qed.

Section Tiled.
Context {config : settings} {V : valid config}.

Definition shaped b :=
  lo b < hi b /\ aligned (lo b) /\ aligned (hi b) /\
  forall i, In i (islands b) ->
    lo b <= fst i < snd i /\ snd i <= hi b /\ aligned (fst i) /\ aligned (snd i).
Record tiled l : Prop := {
  tiled_listed : listed l;
  tiled_shaped : all shaped l;
  tiled_once : forall x, sum (at_byte x) (blocks l) = if between 0 (top l) x then 1 else 0;
  tiled_top : 0 <= top l <= room;
  tiled_paged : (page | top l) }.

Lemma tiled_tiles l : tiled l -> tiles 0 (blocks l) (top l).
Proof.
  intros [[S _] W C [T _] _]. revert W C T. unfold all. generalize 0 at 1 3 4.
  induction S as [|b list S IH F]; cbn; intros a W C T.
  - specialize (C a). unfold between in C. if_in C; lia.
  - destruct (W b) as [? _]; [auto|]. rewrite Forall_forall in F.
    assert (K : forall x, inside b x -> a <= x < top l).
    { intros x. specialize (C x). pose proof (sum_nonneg _ list (at_byte_nonneg x list)).
      pose proof (at_byte_spec x b). unfold between, inside in *. if_in C; lia. }
    pose proof (K (lo b)). pose proof (K (hi b - 1)). unfold inside in *.
    assert (lo b = a).
    { destruct (Z.eq_dec (lo b) a); [easy|]. specialize (C a). rewrite sum_zero in C.
      - unfold at_byte, between in C. repeat if_in C; lia.
      - intros c ?%F. unfold at_byte, between. ifs; lia. }
    splits; try lia. apply IH; [auto| |lia]. intros x. specialize (C x).
    unfold at_byte at 1, between in C. unfold between. ifs; repeat if_in C; lia.
Qed.
Lemma in_arena l b : tiled l -> In b (blocks l) -> 0 <= lo b < hi b /\ hi b <= top l.
Proof. intros T%tiled_tiles%tiles_in. apply T. Qed.
Lemma apart l a b : tiled l -> In a (blocks l) -> In b (blocks l) ->
  a = b \/ hi a <= lo b \/ hi b <= lo a.
Proof.
  intros T%tiled_tiles. revert T. generalize 0. induction (blocks l) as [|c list IH]; [easy|].
  intros x (_ & _ & T) [<-|A] [<-|B]; eauto; apply tiles_in in T as [_ T];
  [apply T in B|apply T in A]; lia.
Qed.
Lemma unique l a b x :
  tiled l -> In a (blocks l) -> In b (blocks l) -> inside a x -> inside b x -> a = b.
Proof. unfold inside. intros T A B. destruct (apart l a b T A B); [easy|lia]. Qed.
Lemma holder_in l x : tiled l -> 0 <= x < top l -> In (holder l x) (blocks l) /\
  inside (holder l x) x.
Proof.
  intros T X. unfold holder. destruct (find _ _) eqn:F.
  - apply find_some in F. unfold inside, between in *. split; [easy|lia].
  - pose proof (tiled_once l T x) as C. rewrite sum_zero in C; [unfold between in C; if_in C; lia|].
    intros b I. unfold at_byte. now rewrite (find_none _ _ F b I).
Qed.
Lemma holder_out l x : tiled l -> ~ 0 <= x < top l -> holder l x = Block (top l) (top l) Clean.
Proof.
  intros T X. unfold holder. destruct (find _ _) eqn:F; [|easy].
  apply find_some in F as [?%(in_arena l _ T)]. unfold between in *. lia.
Qed.
Lemma holder_is l b x : tiled l -> In b (blocks l) -> inside b x -> holder l x = b.
Proof.
  intros T I X. pose proof (in_arena l b T I).
  destruct (holder_in l x T); [unfold inside in X; lia|]. eauto using unique.
Qed.

(* Who owns what, after a change that the sums describe. *)
Lemma owns_after l l' old new c : tiled l -> (is_live old = true -> In old (blocks l)) ->
  (forall g, total g l' = total g l - if_live g old + if_live g new) ->
  owns l' c <-> c = new /\ is_live c = true \/ owns l c /\ c <> old.
Proof.
  intros T Old E. rewrite (owns_total l'), E. pose proof (owns_total l c) as O.
  assert (0 <= total (is c) l).
  { apply sum_nonneg. intros b _. unfold if_live. pose proof (is_spec c b). ifs; lia. }
  assert (total (is c) l <= 1).
  { etransitivity; [apply (sum_le _ (at_byte (lo c)))|rewrite (tiled_once l T); ifs; lia].
    intros b ?%(in_arena l b T). unfold if_live, at_byte, between.
    destruct (is_spec c b) as [[-> ?]|]; ifs; lia. }
  unfold if_live, owns in *.
  destruct (is_spec c old) as [[<- ->]|[? ->]], (is_spec c new) as [[<- ->]|[? ->]]; ifs;
  rewrite ?Z.sub_0_r, ?Z.add_0_r; intuition (try congruence; try lia).
Qed.
Lemma owns_same l l' : (forall g, total g l' = total g l) -> forall c, owns l' c <-> owns l c.
Proof. intros E c. now rewrite !owns_total, E. Qed.
End Tiled.
