(* Blocks that take their own pages to a lower place arrive whole, and so do those that stop on the
   way. *)
From Vmmref Require Export Housing Compaction.

Section Carrying.
Context {config : settings} {V : valid config}.
Let P := page_positive.

Definition ready (a : arena) := calm (fst a) /\ housed (fst a) (snd a).
Definition advances (a b : arena) :=
  ready b /\ same_owners (fst a) (fst b) /\ forall c, honest c (snd a) -> honest c (snd b).
Lemma advances_trans a b c : advances a b -> advances b c -> advances a c.
Proof. unfold advances. intuition eauto using same_owners_trans. Qed.
Lemma advances_dwindling idle l k k' : ready (l, k) -> dwindles idle k k' ->
  (forall b x, owns l b -> inside b x -> idle (down x) = false) -> advances (l, k) (l, k').
Proof. intros [C H] D ?. unfold advances, ready. splits; try easy; eauto using housed_dwindles. Qed.

Definition shift n b := moved_to b (lo b + n).
Lemma relocate_all n : aligned n -> forall list l, calm l -> NoDup list ->
  (forall b, In b list -> owns l b /\ 0 <= lo b + n /\ hi b + n <= top l /\
    vacant l (lo b + n) (hi b + n)) ->
  let l' := fold_left (fun l b => relocate l b (lo b + n)) list l in
  calm l' /\ top l' = top l /\ forall g, total g l' = total g l + sum (fun b =>
    g (shift n b) - g b) list.
Proof.
  intros ?. induction list as [|b list IH]; intros l C Once Each; cbn [fold_left sum].
  { splits; try easy. intros. lia. }
  inv Once. destruct (Each b) as (B & ? & ? & Vacant); [now left|]. pose proof C as [[T _] _].
  destruct (tiled_shaped l T b (proj1 B)) as (_ & ? & _).
  destruct (relocate_spec l b (lo b + n) C B) as (C' & Top & Total); auto; try (unfold size; lia).
  { intros c ?%Vacant _. unfold size. lia. }
  pose proof (fun c => owns_after l _ _ _ c T (fun _ => proj1 B) Total) as Owns.
  destruct (IH _ C') as (? & Top' & Total'); [easy|..].
  - intros c I. destruct (Each c) as (O & ? & ? & Vc); [now right|]. assert (c <> b) by congruence.
    rewrite Owns, Top. splits; auto. intros e [[-> _]|[]]%Owns; [|auto].
    destruct (apart l c b T (proj1 O) (proj1 B)); [easy|]. unfold moved_to, size. cbn. lia.
  - splits; [easy|lia|]. intros g. rewrite Total', Total. unfold if_live.
    change (is_live (moved_to b _)) with (is_live b). rewrite (proj2 B). unfold shift. lia.
Qed.
Lemma blocks_once l : tiled l -> NoDup (blocks l).
Proof.
  intros T%tiled_tiles. revert T. generalize 0.
  induction (blocks l) as [|b list IH]; [constructor|].
  intros a (? & ? & T). constructor; [|eauto]. intros ?%(proj2 (tiles_in _ _ _ T)). lia.
Qed.

Definition on_pages first last b := is_in (first * page) (last * page) b.
Definition carried first last by_ b := if on_pages first last b then shift (by_ * page) b else b.
(* The pages are backed, and each live block on them is movable and wholly there. *)
Definition detachable first last (a : arena) :=
  first < last /\ (forall p, first <= p < last -> In p (backed (snd a))) /\
  forall b, owns (fst a) b -> on_pages first last b = true ->
    is_movable b = true /\ first * page <= lo b /\ hi b <= last * page.

Lemma rehome_spec first last by_ l k : ready (l, k) -> detachable first last (l, k) ->
  (forall p, first <= p < last -> ~ In (p + by_) (backed k)) ->
  0 <= first + by_ -> (last + by_) * page <= room ->
  holds (rehome first last by_ (l, k)) (fun o a =>
    advances (l, k) a /\ (forall c, honest c k -> o = Done) /\
    (o = Done -> top (fst a) = Z.max (top l) ((last + by_) * page) /\
      (forall g, total g (fst a) = total (fun b => g (carried first last by_ b)) l) /\
      forall p, In p (backed (snd a)) <-> first <= p - by_ < last \/ In p (backed k) /\
        ~ first <= p < last)).
Proof.
  intros R (? & From & Whole) Fresh Low%(pages_le 0) ?. pose proof R as [C Housed].
  pose proof C as [[T _] _]. cbn [fst snd] in *. unfold rehome. cbn [fst snd].
  destruct (rehome_pages_spec first last by_ k) as (Honest & Failed & Good);
    [apply Housed|lia|auto|].
  destruct (rehome_pages _ _ _ _) as [o k']. cbn [fst snd] in *.
  apply (holds_bind _ _ (fun o' a => o' = o /\ a = (l, k'))); [easy|..].
  { intros ? ? No [-> ->]. splits; [now apply (advances_dwindling none), (fun _ _ _ _ => eq_refl);
      auto|apply Honest|easy]. }
  intros ? [<- ->]. destruct (Good eq_refl) as (S & Backed & Moved & Stayed). clear Good Failed.
  finish.
  set (m := if _ <? _ then _ else l).
  assert (M : calm m /\ top m = Z.max (top l) ((last + by_) * page) /\
    forall g, total g m = total g l).
  { unfold m. ifs; [|splits; easy || lia].
    destruct (grow_spec l ((last + by_) * page)) as (? & ? & ?); auto; splits; easy || lia. }
  clearbody m. destruct M as (Cm & Top & Total). pose proof (owns_same _ _ Total) as Owns.
  assert (Convoy : forall b, In b (convoy m first last) <-> owns l b /\
    on_pages first last b = true).
  { intros b. unfold convoy, on_pages. rewrite filter_In, <- Owns. unfold owns, is_in.
    intuition lia. }
  destruct (relocate_all (by_ * page) ltac:(auto) (convoy m first last) m Cm)
    as (C' & Top' & Total').
  { apply NoDup_filter, blocks_once, Cm. }
  { intros b [B On]%Convoy. destruct (Whole b B On) as (_ & ? & ?). rewrite Owns.
    splits; try easy; try lia.
    intros c O%Owns. pose proof (in_arena l c T (proj1 O)). pose proof (in_arena l b T (proj1 B)).
    destruct (Z_le_dec (hi c) (lo b + by_ * page)), (Z_le_dec (hi b + by_ * page) (lo c)); auto.
    exfalso. set (x := Z.max (lo c) (lo b + by_ * page)). apply (Fresh (down x - by_)).
    - pose proof (down_between (first + by_) (last + by_) x). lia.
    - rewrite Z.sub_simpl_r. apply (housed_filled l k Housed c O). unfold inside. lia. }
  set (l' := fold_left _ _ _) in *.
  assert (Carried : forall g, total g l' = total (fun b => g (carried first last by_ b)) l).
  { intros g. rewrite Total', <- Total. unfold convoy, total. rewrite sum_filter, <- sum_plus.
    apply sum_ext. intros b _. unfold if_live, carried, on_pages, is_in. ifs; lia. }
  splits; try easy; [|intros _; splits; easy || lia]. unfold advances, ready. cbn [fst snd].
  splits; [easy|split; [easy|..]| |apply Honest].
  - intros p [|[?%(housed_inside _ _ Housed) _]]%Backed; [|lia].
    pose proof (pages_le (first + by_) p). pose proof (pages_le (last + by_) p). lia.
  - intros c (b & B & ->)%(owns_mapped _ _ _ _ Carried) x.
    pose proof (housed_filled l k Housed b B) as F.
    unfold carried. destruct (on_pages first last b) eqn:On; intros X.
    + destruct (Whole b B On) as (_ & ? & ?). unfold inside, shift, moved_to, size in X. cbn in X.
      set (y := x - by_ * page). replace x with (y + by_ * page) by lia.
      assert (first <= down y < last) by (apply down_between; lia).
      rewrite Backed, down_shift, Moved by easy. split; [lia|].
      destruct (F y) as [_ ->]; [unfold inside; lia|]. unfold content. cbn.
      destruct (st b); try easy. f_equal. lia.
    + destruct (F x X) as [I <-]. rewrite Backed, (down_between first last x). split; [|auto].
      right. split; [easy|]. destruct B as [_ Live]. unfold on_pages, is_in, inside in *. lia.
  - intros g. rewrite Carried. apply total_ext. intros b B. unfold carried, shift. ifs; [|easy].
    rewrite identity_moved; [easy|now apply Whole].
Qed.

Lemma lower_spec first last by_ l k : ready (l, k) -> detachable first last (l, k) ->
  by_ < 0 <= first + by_ -> vacant l ((first + by_) * page) (Z.min (last + by_) first * page) ->
  (first < last + by_ -> top l + (last - first) * page <= room) ->
  holds (lower first last by_ (l, k)) (fun o a =>
    advances (l, k) a /\ (forall c, honest c k -> o = Done) /\
    (o = Done -> forall g, total g (fst a) = total (fun b => g (carried first last by_ b)) l)).
Proof.
  intros R (? & From & Whole) ? Vacant Room. pose proof R as [[[T _] _] Housed]. cbn [fst snd] in *.
  unfold lower. cbn [fst snd]. set (gained := between _ _).
  destruct (vacate_all_spec gained k) as (D & Gone & Honest); [apply Housed|].
  destruct (vacate_all _ _) as [o m]. cbn [fst snd] in *.
  assert (A : advances (l, k) (l, m)).
  { apply (advances_dwindling gained); try easy. intros b x ?%Vacant.
    unfold inside, gained, between.
    pose proof (down_between (first + by_) (Z.min (last + by_) first) x). lia. }
  apply (holds_bind _ _ (fun o' a => o' = o /\ a = (l, m))); [easy|now intros ? ? ? [-> ->]|].
  intros ? [<- ->]. specialize (Gone eq_refl). unfold gained, between in Gone.
  assert (Det : detachable first last (l, m)).
  { unfold detachable. splits; try easy. intros p ?. apply D; [auto|unfold gained, between; lia]. }
  pose proof (tiled_top l T). pose proof (down_paged _ (tiled_paged l T)) as Paged.
  assert (Below : forall p, In p (backed m) -> p < down (top l)).
  { intros p ?%D%(housed_inside _ _ Housed). pose proof (pages_le (down (top l)) p). lia. }
  assert (Last : last <= down (top l)) by (specialize (Below (last - 1)); lapply Below;
    [|apply Det]; lia).
  pose proof (pages_le last (down (top l))). pose proof (pages_le by_ 0).
  destruct (_ <=? _) eqn:Apart.
  { eapply holds_weaken; [apply rehome_spec; try easy; try lia; [apply A|intros p ? ?%Gone; lia]|].
    intros o a (? & Sure & ?). splits; [eauto using advances_trans|intros c ?%A; eauto|tauto]. }
  cbn [fst]. set (away := down (top l) - first).
  assert (Away : (first + away) * page = top l) by (unfold away; lia).
  eapply holds_bind; [apply rehome_spec; try easy; try lia; [apply A|intros p ? ?%Below; lia]|..].
  { intros o a ? (? & Sure & _). splits; [eauto using advances_trans|intros c ?%A; eauto|easy]. }
  intros [l1 k1] (A1%(advances_trans _ _ _ A) & _ & (Top1 & Total1 & Backed1)%(fun f => f eq_refl)).
  cbn [fst snd] in *.
  assert (Twice : forall b, owns l b ->
    on_pages (first + away) (last + away) (carried first last away b) = on_pages first last b).
  { intros b B. pose proof (in_arena l b T (proj1 B)). unfold carried.
    ifs; unfold on_pages, is_in in *;
    [change (is_live (shift _ b)) with (is_live b); unfold shift, moved_to, size; cbn [lo hi]|];
      lia. }
  eapply holds_bind; [apply rehome_spec; try lia; [apply A1|unfold detachable; splits|]|..];
    cbn [fst snd].
  - lia.
  - intros p ?. apply Backed1. lia.
  - intros c (b & B & ->)%(owns_mapped _ _ _ _ Total1). rewrite Twice by easy. intros On.
    destruct (Whole b B On) as (? & ? & ?). unfold carried. rewrite On.
    unfold shift, moved_to, size.
    cbn [lo hi]. splits; easy || lia.
  - intros p ? [|[?%Gone ?]]%Backed1; lia.
  - intros o a ? (? & Sure & _). splits; [eauto using advances_trans|intros c ?%A1; eauto|easy].
  - intros [l2 k2] (A2%(advances_trans _ _ _ A1) & _ & (Top2 & Total2 & Backed2)%(fun f =>
      f eq_refl)).
    cbn [fst snd] in *. finish.
    assert (Total : forall g, total g l2 = total (fun b => g (carried first last by_ b)) l).
    { intros g. rewrite Total2, Total1. apply total_ext. intros b B. f_equal. unfold carried at 1.
      rewrite Twice by easy. unfold carried, shift, moved_to, size. ifs; [|easy]. cbn. f_equal; lia.
      }
    destruct A2 as ([C2 H2'] & Same & Honest2). cbn [fst snd] in *.
    pose proof (pages_le last first).
    destruct (shrink_spec l2 (top l) C2) as (C3 & Top3 & Total3); [lia|apply T|..].
    { intros c (b & [?%(in_arena l _ T) _] & ->)%(owns_mapped _ _ _ _ Total). left.
      unfold carried, shift, moved_to, size. ifs; cbn [hi]; lia. }
    splits; [|easy|intros _ g; now rewrite Total3]. unfold advances, ready. cbn [fst snd].
    splits; [easy|split; [apply H2'|..]|intros g; now rewrite Total3|easy].
    + intros p I. pose proof (housed_inside _ _ H2' p I). pose proof (pages_le (down (top l)) p).
      apply Backed2 in I as [|[[|[?%Below _]]%Backed1 ?]]; lia.
    + intros b ?%(owns_same _ _ Total3). now apply H2'.
Qed.
End Carrying.
