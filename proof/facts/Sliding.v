(* Compaction overwrites nothing that is needed, ends by itself, and with nothing pinned leaves no
   block out of place. *)
From Vmmref Require Export Carrying.

Section Sliding.
Context {config : settings} {V : valid config}.
Let P := page_positive.

Lemma cursor_spec l b :
  (cursor l b = 0 \/ exists c, owns l c /\ hi c = cursor l b /\ hi c <= lo b) /\ 0 <= cursor l b /\
  forall c, In c (blocks l) -> is_movable c = true -> hi c <= lo b -> hi c <= cursor l b.
Proof.
  unfold cursor, owns. induction (blocks l) as [|c list (At & ? & Above)]; cbn [fold_right In].
  { splits; auto; easy. }
  set (x := fold_right _ _ _) in *. splits; [|ifs; lia|intros d [<-|I] M E;
    [|specialize (Above d I M E)]; ifs; lia].
  destruct (is_movable c && _) eqn:E; [destruct (Z.max_spec (hi c) x) as [[_ ->]|[_ ->]]|].
  1, 3: destruct At as [|(d & [] & ?)]; eauto 6.
  right. exists c. splits; auto; try lia. apply movable_live. lia.
Qed.
Lemma step_over_spec b walls : by_address walls ->
  (forall w, In w walls -> aligned (hi w) /\ (hi w <= lo b \/ hi b <= lo w)) ->
  forall from, from <= lo b -> aligned from -> let to := step_over walls from (size b) in
  from <= to <= lo b /\ aligned to /\ forall w, In w walls -> hi w <= to \/ to + size b <= lo w.
Proof.
  induction 1 as [|w walls _ IH Later]; intros W from ? ?; cbn [step_over]; [splits; easy|].
  rewrite Forall_forall in Later. destruct (W w) as [? ?]; [now left|]. destruct (_ <=? _) eqn:?.
  - splits; try easy. intros v [<-|?%Later]; lia.
  - destruct (IH (fun v I => W v (or_intror I)) (Z.max from (hi w))) as (? & ? & Clear); auto;
    [unfold size in *; lia|]. splits; try easy; try lia. intros v [<-|]; [lia|auto].
Qed.
Lemma target_spec l b : tiled l -> owns l b -> is_movable b = true -> let to := target l b in
  0 <= to /\ aligned to /\ forall c, owns l c -> c <> b -> hi c <= to \/ to + size b <= lo c.
Proof.
  intros T [B _] Movable. destruct (cursor_spec l b) as (At & ? & Above).
  pose proof (in_arena l b T B).
  destruct (step_over_spec b (filter is_pinned (blocks l))) with (from :=
    cursor l b) as (? & ? & Clear).
  - apply sorted_filter, T.
  - intros w [W Pinned]%filter_In. split; [now apply T|].
    destruct (apart l w b T W B) as [->|]; [unfold is_pinned in Pinned; lia|easy].
  - destruct At as [|(c & _ & ?)]; lia.
  - destruct At as [->|(c & [] & <- & _)]; [auto|now apply T].
  - fold (target l b) in *. cbn zeta. splits; [lia|easy|]. intros c [C Live] ?.
    destruct (is_movable c) eqn:M.
    + specialize (Above c C M). destruct (apart l c b T C B); [easy|unfold size; lia].
    + apply Clear, filter_In. unfold is_pinned. now rewrite Live, M.
Qed.
Lemma target_unpinned l b : no_pins l -> target l b = cursor l b.
Proof.
  intros N. unfold target. destruct (filter _ _) as [|w ?] eqn:E; [easy|].
  assert (W : In w (filter is_pinned (blocks l))) by (rewrite E; now left).
  apply filter_In in W as [W Pinned]. specialize (N w). unfold is_pinned, owns in *.
  lapply N; [|split; [easy|]]; lia.
Qed.

Lemma reach_spec live : by_address live -> forall from, let last := reach live from in
  from <= last /\ (forall b, In b live -> lo b < last * page -> hi b <= last * page) /\
  forall p, from <= p < last -> exists b, In b live /\ down (lo b) <= p < up (hi b).
Proof.
  induction 1 as [|b live _ IH Later]; intros from; cbn [reach]; [splits; easy || lia|].
  rewrite Forall_forall in Later. destruct (_ <? _) eqn:?;
    [|splits; try lia; intros c [<-|?%Later]; lia].
  destruct (IH (Z.max from (up (hi b)))) as (? & Whole & Touched). splits; [lia|..].
  - intros c [<-|]; [intros _; apply up_le; lia|auto].
  - intros p ?. destruct (Z_lt_dec p (up (hi b))).
    + exists b. pose proof (le_down from (lo b)). split; [now left|lia].
    + destruct (Touched p) as (c & ? & ?); [lia|]. exists c. auto with datatypes.
Qed.
Lemma is_vacant_spec l a z : is_vacant l a z = true <-> vacant l a z.
Proof.
  unfold is_vacant. rewrite negb_true_iff, <- not_true_iff_false, existsb_exists. unfold is_in.
  split.
  - intros N c [C Live]. apply Decidable.not_not; [unfold Decidable.decidable; lia|].
    intros ?. apply N. exists c. split; [easy|lia].
  - intros Vacant (c & C & ?). specialize (Vacant c). lapply Vacant; [|split; [easy|]]; lia.
Qed.

(* What each step of a sweep comes to. [blameless]: it is not known to be free of pins and
   faults. *)
Definition progresses (blameless : Prop) l k (r : progress * arena) :=
  advances (l, k) (snd r) /\
  match fst r with
  | Moved => height (fst (snd r)) < height l
  | Stays => fst (snd r) = l /\ blameless
  | LacksAddresses => fst (snd r) = l
  | Stopped _ => forall c, ~ honest c k end.
Lemma moved_spec blameless l k r : holds r (fun o a => advances (l, k) a /\
    (forall c, honest c k -> o = Done) /\ (o = Done -> height (fst a) < height l)) ->
  progresses blameless l k (moved r).
Proof.
  destruct r as [o a]. intros (? & Sure & ?). split; [easy|].
  destruct o; cbn; auto; now intros c ?%Sure.
Qed.

Lemma carry_spec b l k : ready (l, k) -> owns l b -> is_movable b = true -> let to := target l b in
  progresses (no_pins l -> down (lo b) <= up to) l k (carry b to l k).
Proof.
  intros R B Movable to. pose proof R as [[[T _] _] Housed]. cbn [fst snd] in *.
  assert (Same : advances (l, k) (l, k)) by now unfold advances.
  destruct (target_spec l b T B Movable) as (? & _). fold to in H.
  pose proof (in_arena l b T (proj1 B)).
  destruct (reach_spec (filter is_live (blocks l)) ltac:(apply sorted_filter, T) (up (hi b)))
    as (? & Whole & Touched).
  unfold carry. set (last := reach _ _) in *. set (first := down (lo b)).
  pose proof (down_spec (lo b)) as First. fold first in First. pose proof (up_spec to).
  destruct (_ && _ && _ && _) eqn:Guard.
  - rewrite !andb_true_iff, !is_vacant_spec, forallb_forall in Guard.
    destruct Guard as [[[? Below] Free] Gained].
    destruct (_ && _) eqn:Cramped; [easy|]. pose proof
      (touched_by_byte (lo b) (hi b) (lo b) ltac:(lia)).
    pose proof (up_le last (hi b)). apply moved_spec.
    eapply holds_weaken; [apply lower_spec; try easy|].
    + unfold detachable. cbn [fst snd]. splits; [lia|..].
      * intros p ?. destruct (Z_lt_dec p (up (hi b))); [apply (owned_pages l k b); easy || lia|].
        destruct (Touched p) as (c & ?%filter_In & ?); [lia|now apply (owned_pages l k c)].
      * intros c C On. split; [apply Free, filter_In; split; [apply C|easy]|].
        specialize (Below c C). specialize (Whole c (proj2 (filter_In _ _ _) C)).
        unfold on_pages, is_in in On. lia.
    + pose proof (pages_le 0 (up to)). lia.
    + intros c ?%Gained. lia.
    + lia.
    + intros o a (? & ? & Total). splits; try easy. intros E.
      change (total lo (fst a) < total lo l).
      rewrite (Total E). destruct B as [B Live]. pose proof (pages_le 0 (up to - first)).
      set (gain c := if_live lo c - if_live (fun c => lo (carried first last (up to - first) c)) c).
      assert (G : gain b <= sum gain (blocks l)).
      { apply sum_term; [|easy]. intros c _. unfold gain, if_live, carried.
        ifs; cbn [lo shift moved_to]; lia. }
      unfold total at 2. rewrite (sum_ext _ (fun c =>
        gain c + if_live (fun c => lo (carried first last (up to - first) c)) c)),
        sum_plus by (intros; unfold gain; lia).
      enough (0 < gain b) by (unfold total; lia). unfold gain, if_live, carried, on_pages, is_in.
      ifs; cbn [lo shift moved_to]; lia.
  - split; [easy|]. split; [easy|]. intros N. apply Z.nlt_ge. intros Lower.
    assert (Vacant : vacant l to (lo b)).
    { intros c C. unfold to. rewrite target_unpinned by easy. pose proof (in_arena l c T (proj1 C)).
      pose proof (proj2 (proj2 (cursor_spec l b)) c (proj1 C) (N c C)).
      destruct (apart l c b T (proj1 C) (proj1 B)) as [->|]; lia. }
    apply not_true_iff_false in Guard. apply Guard.
    rewrite !andb_true_iff, !is_vacant_spec, forallb_forall.
    pose proof (pages_le (up to) first). pose proof
      (pages_le (Z.min (last + (up to - first)) first) first).
    splits; try (intros c ?%Vacant); try lia.
    intros c [? On]%filter_In. apply N. split; [easy|unfold is_in in On; lia].
Qed.

Lemma copy_spec b l k : ready (l, k) -> owns l b -> is_movable b = true -> let to := target l b in
  to < lo b -> (forall p, down to <= p < up (to + size b) -> In p (backed k)) ->
  let a := (relocate l b to, called (Copy (lo b) to (size b)) k) in
  advances (l, k) a /\ height (fst a) < height l.
Proof.
  intros [C Housed] B Movable to ? Backed. pose proof C as [[T _] _]. cbn [fst snd] in *.
  destruct (target_spec l b T B Movable) as (? & ? & Clear). fold to in Clear.
  pose proof (in_arena l b T (proj1 B)). pose proof (housed_filled l k Housed) as Filled.
  destruct (relocate_spec l b to C B) as (C' & Top & Total); try easy; [unfold size; lia|].
  pose proof (fun c => owns_after l _ _ _ c T (fun _ => proj1 B) Total) as Owns.
  unfold if_live in Total. change (is_live (moved_to b to)) with (is_live b) in Total.
  rewrite (proj2 B) in Total.
  split; [|change (total lo (relocate l b to) < total lo l); rewrite Total; cbn; lia].
  unfold advances, ready. cbn [fst snd]. splits; [easy|split|..].
  - destruct (written to (to + size b) (fun x => memory (dev k) (x - to + lo b)) k);
      [apply Housed| |now split].
    intros x ?. apply Housed, (Filled b B). unfold inside, size in *. lia.
  - rewrite Top. apply Housed.
  - intros c O x X. cbn [called with_driver backed dev effect].
    assert (I : In (down x) (backed k)).
    { apply Owns in O as [[-> _]|[O _]]; [now apply Backed, touched_by_byte|now apply (Filled c)]. }
    split; [easy|]. rewrite write_spec by now apply Housed. unfold between, inside in *.
    apply Owns in O as [[-> _]|[O ?%(Clear c O)]]; cbn in X; ifs; try lia; [|now apply Filled].
    destruct (Filled b B (x - to + lo b)) as [_ ->]; [unfold inside, size in *; lia|].
    unfold content. cbn. destruct (st b); try easy. f_equal. lia.
  - intros g. rewrite Total, identity_moved by easy. lia.
  - intros c. now apply (honest_after _ (Copy (lo b) to (size b))).
Qed.

Lemma slide_spec b l k : ready (l, k) -> owns l b -> is_movable b = true -> target l b < lo b ->
  progresses (forall c, honest c k -> ~ no_pins l) l k (slide b l k).
Proof.
  intros R B Movable Lower. pose proof R as [[[T _] _] Housed]. cbn [fst snd] in *. unfold slide.
  destruct (target_spec l b T B Movable) as (Low & _).
  pose proof (in_arena l b T (proj1 B)) as Within.
  destruct (provide_spec (is_idle l) (down (target l b)) (up (target l b + size b)) IdleThenCreate
    k)
    as (K & New & Backed & Honest); [apply Housed|]. destruct (provide _ _ _ _ _) as [o m].
    cbn [fst snd] in *.
  assert (A : advances (l, k) (l, m)).
  { unfold advances, ready. cbn [fst snd]. splits; try easy; try apply R; try apply K.
    split; [apply K|..].
    - intros p [|[_ I]]%New; [now apply Housed|]. revert I.
      apply touched_in_arena; [easy|unfold size; lia].
    - intros c C. apply (still_filled _ _ _ _ K); [now apply Housed|eauto using idle_unowned]. }
  assert (Then : forall (X Y : Prop) r, progresses X l m r -> (X -> Y) -> progresses Y l k r).
  { intros X Y [step a] [? Step] ?. split; [eauto using advances_trans|].
    destruct step; cbn in *; try tauto. intros c ?%K. now apply (Step c). }
  assert (Short : o <> Done -> progresses (forall c, honest c k ->
    ~ no_pins l) l k (carry b (target l b) l m)).
  { intros ?. eapply Then; [apply carry_spec; try easy; apply A|].
    intros Near c [|(_ & (p & Range & Unbacked) & _)]%Honest N; [easy|]. specialize (Near N).
    apply Unbacked.
    destruct (Z_le_dec (down (lo b)) p).
    - apply (owned_pages l k b); try easy. pose proof (up_le p (hi b)). apply touched_iff in Range.
      unfold size in *. lia.
    - pose proof (up_le p (target l b)). apply touched_iff in Range.
      rewrite target_unpinned in * by easy.
      destruct (cursor_spec l b) as ([Zero|(d & D & ? & _)] & _).
      { pose proof (pages_le 0 p). pose proof (pages_le (p + 1) 0). lia. }
      pose proof (in_arena l d T (proj1 D)). apply (owned_pages l k d); try easy. apply touched_iff.
      lia. }
  destruct o; cbn [is_shortage]; try now apply Short.
  - apply (Then False); [apply moved_spec|easy].
    pose proof (ask_spec (Copy (lo b) (target l b) (size b)) m) as Ask.
    destruct (ask _ m) as [o n]. apply (holds_bind _ _ (fun o' a => o' = o /\ a = (l, n)));
      [easy|..].
    + intros ? ? ? [-> ->]. destruct Ask as [[]|(_ & E & Never)]; [easy|]. cbn in E. subst n.
      splits; [|now intros c []%Never|easy].
      apply (advances_dwindling none); [apply A|apply refused_dwindles, K|easy].
    + intros ? [<- ->]. destruct Ask as [[_ E]|[]]; [|easy]. cbn [snd] in E. subst n.
      destruct (copy_spec b l m); auto; [apply A|easy].
  - split; [easy|]. now intros c [|[[|] _]]%Honest.
Qed.

Lemma straggler_spec l from b : straggler l from = Some b ->
  owns l b /\ is_movable b = true /\ from <= lo b /\ target l b < lo b.
Proof. intros [? ?]%find_some. pose proof (movable_live b). unfold owns. splits; easy || lia. Qed.

Lemma slide_all_spec a : ready a -> holds (slide_all a) (fun o b => advances a b /\
  forall c, honest c (snd a) ->
    o = NoAddresses \/ o = Done /\ (no_pins (fst a) -> straggler (fst b) 0 = None)).
Proof.
  intros R. pose proof room_natural. unfold slide_all.
  apply (loop_rule
    (fun p => advances a (in_pass p) /\ 0 <= skipped p <= room /\
       forall c, honest c (snd a) -> no_pins (fst a) -> skipped p = 0 \/ lacked_addresses p = true)
    (fun r => holds r _)
    (fun p => (2 * height (fst (in_pass p)) + Z.b2z (has_moved p)) * (room + 1) + room - skipped
      p)).
  - unfold advances. cbn. splits; auto; easy.
  - cbn [in_pass skipped has_moved Z.b2z]. lia.
  - intros p (([[[T _] _] _] & _) & ? & _). enough (0 <= height (fst (in_pass p)))
      by (destruct (has_moved p); cbn [Z.b2z]; nia).
    apply sum_nonneg. intros b ?%(in_arena _ _ T). ifs; lia.
  - intros [from has_moved lacked [l k]] (A & ? & Why). unfold sweep.
    cbn [in_pass skipped Compaction.has_moved lacked_addresses fst] in *.
    destruct (straggler l from) as [b|] eqn:Next.
    + apply straggler_spec in Next as (B & ? & ? & ?).
      pose proof A as ([[[T _] _] _] & Same & Honest). cbn [fst snd] in *.
      pose proof (in_arena l b T (proj1 B)). pose proof (tiled_top l T).
      destruct (slide_spec b l k) as [A'%(advances_trans _ _ _ A) Step]; try easy; [apply A|].
      destruct (slide b l k) as [[] [l' k']];
        cbn [fst snd in_pass skipped Compaction.has_moved lacked_addresses Z.b2z] in *.
      * splits; try easy. clear - Step H. destruct has_moved; cbn [Z.b2z]; nia.
      * destruct Step as [-> Blameless]. splits; try easy; try lia.
        intros c ?%Honest ?%(no_pins_kept _ _ Same). now destruct (Blameless c).
      * subst l'. splits; auto; lia.
      * split; [easy|]. now intros c ?%Honest%Step.
    + destruct (_ && _) eqn:Again; cbn [fst in_pass skipped Compaction.has_moved lacked_addresses].
      * splits; auto; lia.
      * split; [easy|]. intros c Honest. destruct lacked; [now left|right]. split; [easy|].
        intros N. now destruct (Why c Honest N) as [<-|].
Qed.
End Sliding.
