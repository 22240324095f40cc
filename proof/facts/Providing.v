(* provide and rehome give a range all of its pages or none. An honest driver's refusal ends in a
   failure only if the idle pages cannot make up for it. *)
From Vmmref Require Export Paging.

Section Providing.
Context {config : settings} {V : valid config}.
Let P := page_positive.

Definition in_use (idle : Z -> bool) k := filter (fun p => negb (idle p)) (backed k).

Lemma remap_spec needed idle shortage k : stocked k ->
  holds (remap needed idle shortage k) (fun o k' =>
    o = shortage /\ k' = k /\ handed (dev k) < needed + len (in_use idle k) \/
    succeeds idle k (fun k' => needed <= spares k') o k').
Proof.
  intros S. unfold remap. ifs; [left|right].
  - rewrite (handed_out k S), (len_filter idle). cbn. unfold in_use. splits; easy || lia.
  - eapply (succeeds_weaken idle k); [apply vacate_spec; [easy|unfold len in *; lia]|cbn beta; lia].
Qed.
Lemma find_spares_spec needed idle from k : stocked k ->
  holds (find_spares needed idle from k) (fun o k' =>
    dwindles idle k k' /\ (o = Done -> needed <= spares k') /\
    forall c, honest c k -> o = Done \/
      is_refusal o /\ (from = CreateOnly \/ ~ obtainable c (needed + len (in_use idle k)))).
Proof.
  intros S. apply (holds_bind _ _ (succeeds idle k (fun _ => True))).
  { destruct from; try now apply succeeds_done. eapply holds_weaken; [now apply remap_spec|].
    unfold succeeds. intros o m [(-> & -> & _)|]; intuition eauto. }
  { intros o m ? (? & _ & ?). splits; eauto; easy. }
  intros m [D _]. pose proof (gather_spec idle (Z.to_nat (needed - spares m)) m ltac:(eauto)) as G.
  destruct (gather _ m) as [o g]. destruct G as (D' & Spares & Honest). cbn [fst snd] in *.
  assert (Dg := dwindles_trans _ _ _ _ D D').
  assert (Plain : from = CreateOnly \/ is_shortage o = false -> holds (o, g) (fun o k' =>
    dwindles idle k k' /\ (o = Done -> needed <= spares k') /\
    forall c, honest c k -> o = Done \/
      is_refusal o /\ (from = CreateOnly \/ ~ obtainable c (needed + len (in_use idle k))))).
  { intros Why. finish. splits; [easy|intros ?%Spares; lia|]. intros c ?.
    destruct (Honest c) as [|[R _]]; eauto. destruct Why; [auto|now destruct R; subst]. }
  destruct (is_shortage o) eqn:Short; [|destruct from; auto].
  assert (Fewer : len (in_use idle g) <= len (in_use idle k)).
  { apply len_incl; [apply NoDup_filter, Dg|]. intros p [?%Dg ?]%filter_In. now apply filter_In. }
  destruct from; auto; clear Plain; (eapply holds_weaken; [apply remap_spec; eauto|]);
  (intros o' k' [(-> & -> & ?)|(? & ? & ?)]; splits; eauto using dwindles_trans; [now intros ->|]);
  (intros c ?; destruct (Honest c) as [->|[? No]]; [eauto|easy|]);
  right; split; auto; right; intros Yes; apply No, (obtainable_less _ _ _ Yes); lia.
Qed.

Lemma in_holes first last k p : In p (holes first last k) <-> first <= p < last /\
  ~ In p (backed k).
Proof.
  unfold holes. now rewrite filter_In, in_range, negb_true_iff, <- not_true_iff_false, has_in.
Qed.
Lemma no_holes first last k :
  len (holes first last k) = 0 -> forall p, first <= p < last -> In p (backed k).
Proof.
  intros E%len_zero p ?. destruct (in_dec Z.eq_dec p (backed k)); [easy|].
  assert (I : In p (holes first last k)) by now apply in_holes. now rewrite E in I.
Qed.
(* More pages are needed than can be had: those of the range, and those that are not idle. *)
Definition lacks c (idle : Z -> bool) first last k := exists needed,
  NoDup needed /\ ~ obtainable c (len needed) /\
  forall p, In p needed -> first <= p < last \/ In p (backed k) /\ idle p = false.

Lemma provide_spec idle first last from k : stocked k ->
  holds (provide idle first last from k) (fun o k' =>
    keeps idle k k' /\
    (forall p, In p (backed k') -> In p (backed k) \/ o = Done /\ first <= p < last) /\
    (forall p, first <= p < last -> o = Done \/ In p (backed k) -> In p (backed k')) /\
    forall c, honest c k -> o = Done \/
      is_refusal o /\ (exists p, first <= p < last /\ ~ In p (backed k)) /\
      (from = CreateOnly \/ lacks c idle first last k)).
Proof.
  intros S. unfold provide. pose proof (in_holes first last k) as New.
  assert (Once : NoDup (holes first last k)) by apply NoDup_filter, nodup_range.
  destruct (_ =? _) eqn:E.
  { finish. splits; auto; [now apply dwindles_refl|]. intros. apply (no_holes first last); lia. }
  set (new := holes _ _ _) in *. set (spare := fun p => idle p && _).
  assert (Kept : forall m, dwindles spare k m ->
    keeps idle k m /\ forall p, first <= p < last -> In p (backed k) -> In p (backed m)).
  { intros m [K _]. split; [apply (keeps_more _ _ _ _ K)|intros p ? ?; apply K; [easy|]];
    unfold spare, between; lia. }
  eapply holds_bind; [now apply find_spares_spec|..].
  { intros o m ? (D & _ & Honest). destruct (Kept m D).
    splits; [easy|left; now apply D|intros p ? []; now auto|].
    intros c [|[? Why]]%Honest; [easy|right]. splits; [easy| |].
    - destruct new as [|p ?]; [easy|]. exists p. apply New. now left.
    - destruct Why; [now left|right]. exists (new ++ in_use spare k). rewrite len_app.
      splits; [|easy|].
      + apply nodup_app; [easy|apply NoDup_filter, S|]. now intros p []%New []%filter_In.
      + intros p [[]%New|[? U]%filter_In]%in_app_iff; [auto|]. unfold spare, between in U.
        destruct (idle p); [left; lia|auto]. }
  intros m (D & Spares%(fun f => f eq_refl) & _).
  eapply holds_bind; [apply (install_spec spare); eauto; now intros p []%New ?%D|..].
  { intros o n ? (D'%(dwindles_trans _ _ _ _ D) & _ & Honest). destruct (Kept n D').
    splits; [easy|left; now apply D'|intros p ? []; now auto|eauto]. }
  intros n (D'%(dwindles_trans _ _ _ _ D) & [Same Mapped]%(fun f => f eq_refl) & _).
  destruct (Kept n D') as [[[] ? ? ?] Old]. finish. cbn [backed with_pages].
  setoid_rewrite in_app_iff.
  splits; auto.
  - split; [split|..]; cbn -[down]; try setoid_rewrite in_app_iff; rewrite ?len_app; auto; try lia.
    + apply nodup_app; try easy. now intros p []%New ?%D'.
    + intros x []; auto.
  - intros p [[]%New|?%D']; auto.
  - intros p ? _. rewrite New. destruct (in_dec Z.eq_dec p (backed k)); auto.
Qed.

Lemma write_spec a z bytes d x : memory d x <> Unmapped ->
  memory (write a z bytes d) x = if between a z x then bytes x else memory d x.
Proof. cbn. now destruct (memory d x). Qed.
Lemma written a z bytes k : stocked k -> (forall x, a <= x < z -> bytes x <> Unmapped) ->
  stocked (with_device (write a z bytes (dev k)) k).
Proof.
  intros [] B. split; try easy. intros x I. cbn [dev with_device with_driver].
  rewrite write_spec by auto.
  unfold between. ifs; [apply B; lia|auto].
Qed.

Lemma rehome_pages_spec first last by_ k : stocked k -> first <= last ->
  (forall p, first <= p < last -> In p (backed k) /\ ~ In (p + by_) (backed k)) ->
  holds (rehome_pages first last by_ k) (fun o k' =>
    (forall c, honest c k -> o = Done /\ honest c k') /\ (o <> Done -> dwindles none k k') /\
    (o = Done -> stocked k' /\
       (forall p, In p (backed k') <-> first <= p - by_ < last \/ In p (backed k) /\
         ~ first <= p < last) /\
       (forall x, first <= down x < last -> memory (dev k') (x + by_ * page) = memory (dev k) x) /\
       forall x, In (down x) (backed k) -> memory (dev k') x = memory (dev k) x)).
Proof.
  intros S ? From. unfold rehome_pages.
  assert (Fresh : forall p, first + by_ <= p < last + by_ -> ~ In p (backed k)).
  { intros p ?. replace p with (p - by_ + by_) by lia. apply From. lia. }
  eapply holds_bind; [apply (install_spec none); [easy|intros p ?%in_range; auto]|..].
  { intros o m ? (? & _ & ?). splits; eauto; easy. }
  intros m ([[Sm Pages Bytes Honest] Fewer] & [Same Mapped]%(fun f => f eq_refl) & _). finish.
  set (kept := filter _ _). set (k' := with_device _ _).
  splits; [now intros c ?%Honest|easy|intros _].
  assert (Kept : forall p, In p kept <-> In p (backed k) /\ ~ first <= p < last).
  { intros p. unfold kept, between. rewrite filter_In. specialize (Pages p). specialize (Fewer p).
    intuition (auto; lia). }
  assert (Backed : forall p, In p (backed k') <-> first <= p - by_ < last \/ In p (backed k) /\
    ~ first <= p < last).
  { intros p. cbn. rewrite in_app_iff, in_range, Kept. intuition lia. }
  assert (Moved : forall x, first <= down x < last ->
    memory (dev k') (x + by_ * page) = memory (dev k) x).
  { intros x X. cbn [dev k' with_device with_driver]. unfold alias.
    rewrite write_spec by (apply Mapped, in_range; rewrite down_shift; lia).
    rewrite Z.add_simpl_r, Bytes by (easy || now apply From). apply down_between in X.
    unfold between. ifs; easy || lia. }
  assert (Stayed : forall x, In (down x) (backed k) -> memory (dev k') x = memory (dev k) x).
  { intros x X. cbn [dev k' with_device with_driver]. unfold alias.
    rewrite write_spec by (apply Sm; auto).
    unfold between. ifs; [|auto]. exfalso. apply (Fresh (down x)); [apply down_between; lia|easy]. }
  splits; try easy. split; try apply Sm.
  - apply nodup_app; [apply nodup_range|apply NoDup_filter, Sm|].
    now intros p ?%in_range%Fresh []%Kept.
  - intros p ?%in_rev%in_range [|[]]%Backed; [|easy]. apply (Fresh p); [lia|now apply From].
  - cbn. rewrite (handed_out m Sm), len_app, len_range,
      (len_filter (between first last) (backed m)).
    enough (len (filter (between first last) (backed m)) = len (range first last)) as ->
      by (rewrite len_range; fold kept; lia).
    apply Z.le_antisymm; apply len_incl; try apply nodup_range; try apply NoDup_filter, Sm;
    intros p; rewrite filter_In, in_range; unfold between; [lia|]. split; [|lia].
    apply Pages; [now apply From|easy].
  - intros x [X|[X _]]%Backed; [|rewrite Stayed; now try apply S].
    replace x with (x + - by_ * page + by_ * page) by lia.
    rewrite Moved; [apply S, From|]; rewrite down_shift; lia.
Qed.
End Providing.
