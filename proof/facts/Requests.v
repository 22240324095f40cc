(* A request adds one live block or none, whichever rung of the ladder it ends on. *)
From Vmmref Require Export Soundness.

Section Requests.
Context {config : settings} {V : valid config}.
Let P := page_positive.

Lemma size_for_spec o : asked o <= size_for o /\ aligned (size_for o).
Proof.
  unfold size_for. split; [|apply Z.divide_factor_r]. pose proof alignment_positive.
  pose proof (Z.div_mod (asked o + alignment - 1) alignment).
  pose proof (Z.mod_pos_bound (asked o + alignment - 1) alignment). lia.
Qed.
Lemma counted_after l l' s old new : counted l s ->
  (forall b, owns l' b -> 0 < asked_for b <= size b) ->
  forall s', (forall g, total g l' = total g l - old g + new g) ->
  now (requested s') = now (requested s) - old asked_for + new asked_for ->
  now (allocated s') = now (allocated s) - old size + new size ->
  movable s' = movable s - old movable_size + new movable_size ->
  now (requested s') <= peak (requested s') /\ now (allocated s') <= peak (allocated s') ->
    counted l' s'.
Proof. intros [] ? s' Total. split; rewrite ?Total; easy || lia. Qed.

Definition granted o h := Block (start (spot_for o h)) (stop (spot_for o h)) (Live o).
Record serves o h h' : Prop := {
  serves_sound : sound h';
  serves_layout : lay h' = place (lay h) (spot_for o h) (Live o);
  serves_stats : sta h' = count 1 (granted o h) (sta h);
  serves_total : forall g, total g (lay h') = total g (lay h) + g (granted o h) }.

Lemma spot_for_spec o h : sound h -> 0 < asked o -> let p := spot_for o h in stop p <= room ->
  is_spot (lay h) p /\ is_safe (lay h) (stream o) p /\
    start p + size_for o <= stop p <= new_top p /\
  top (lay h) <= new_top p /\ (top (lay h) < stop p \/ new_top p = top (lay h)).
Proof. intros. destruct (size_for_spec o). apply choose_spec; auto. lia. Qed.

Lemma commit_spec o h k : sound h -> 0 < asked o -> let p := spot_for o h in stop p <= room ->
  keeps (is_idle (lay h)) (bak h) k ->
  (forall q, In q (backed k) -> In q (backed (bak h)) \/ down (start p) <= q < up (stop p)) ->
  (forall q, down (start p) <= q < up (stop p) -> In q (backed k)) ->
  serves o h (commit o p (with_backing k h)) /\ top (place (lay h) p (Live o)) = new_top p.
Proof.
  intros S ? p Room K New Backed. destruct (spot_for_spec o h S H Room)
    as (Spot & Safe & ? & ? & _).
  fold p in Spot, Safe, H0, H1. destruct (size_for_spec o) as [? _].
  pose proof (spot_order _ _ Spot).
  destruct (place_spec (lay h) p o (sound_tiled h S) Spot) as (G & Top & Total & Keeps).
  set (b := Block _ _ (Live o)) in *. set (l := place _ _ _) in *.
  assert (Owns : forall c, owns l c <-> c = b \/ owns (lay h) c).
  { intros c. rewrite (owns_after (lay h) l (Block 0 0 Clean) b); auto;
      [|easy|intros g; rewrite Total; cbn; lia].
    split; [tauto|]. intros [->|O]; [now left|right]. split; [easy|]. intros ->. now destruct O. }
  assert (Work : forall j x, In j (unfinished (lan h)) -> touches j x -> start p <= x < rest_of p ->
                             x < stop p /\ on_stream j = stream o).
  { intros j x J Touch X. destruct (Safe x X) as (B & Inside & Why); [eapply job_in_arena; eauto|].
    pose proof (sound_guarded h S _ B j x J Touch Inside) as Guard.
    unfold guards, is_usable, islands in *.
    destruct (st _), Why as [[]|(i & I & ?)]; try easy; [lia|]. now apply Guard in I. }
  split; [|easy]. split; try easy. split; cbn [commit with_backing lay bak sta lan]; fold b l;
    try easy.
  - split; [apply written; [apply K|easy]|rewrite Top|].
    + intros q [?%(housed_inside _ _ (sound_housed h S))|Q]%New; [lia|]. revert Q.
      apply touched_in_arena; lia.
    + intros c C x X. cbn [with_device with_driver backed dev].
      destruct (proj1 (Owns c) C) as [->|Old].
      * assert (In (down x) (backed k)) by now apply Backed, touched_by_byte.
        rewrite write_spec by now apply K. unfold between, inside in *. cbn in X. ifs; easy || lia.
      * destruct (still_filled _ _ _ c K) with (x := x) as [? <-]; eauto using idle_unowned;
          [now apply S|].
        rewrite write_spec by now apply K. unfold between. ifs; [exfalso|easy].
        pose proof (in_arena _ c (sound_tiled h S) (proj1 Old)).
        destruct (Safe x) as (B & Inside & _); [unfold rest_of; lia|unfold inside in X; lia|].
        pose proof (spot_free _ _ Spot) as Free. destruct Old as [Old Live].
        rewrite (unique _ _ c x (sound_tiled h S) B Old) in Free; easy || congruence.
  - apply (counted_after (lay h) l (sta h) (fun _ => 0) (fun g => g b));
      cbn [count bump now peak requested allocated movable];
    try lia; [apply S| |intros g; rewrite Total; lia].
    intros c [->|]%Owns; [unfold size; cbn; lia|now apply S].
  - apply Keeps; [apply joins_guarded|apply parts_guarded|apply S|..]; intros j x J Touch X;
    unfold inside in X; cbn in X; destruct (Work j x J Touch); try (unfold rest_of in *; lia).
    now left.
  - intros j J. destruct (sound_jobs h S j J). split; [easy|]. intros x X.
    apply K; eauto using idle_unworked.
Qed.

(* Why an attempt fails on an honest driver. *)
Definition hopeless c o l s :=
  Z.min limit device_bytes < now (allocated s) + size_for o \/
  let p := choose l (size_for o) (stream o) in
  stop p <= room /\ (remaps = true -> exists needed, NoDup needed /\ ~ obtainable c (len needed) /\
    forall q, In q needed -> down (start p) <= q < up (stop p) \/ 0 <= q * page < top l /\
      is_idle l q = false).
(* [short] is what is known after a shortage. *)
Definition climbs o h (short : outcome -> heap -> Prop) out h' :=
  (out = Done -> exists m, follows h m /\ serves o m h') /\ (out <> Done -> follows h h') /\
  (out = Error -> forall c, ~ honest c (bak h)) /\ (is_shortage out = true -> short out h').
Definition explained o h out h' :=
  forall c, honest c (bak h) -> out = NoAddresses \/ hopeless c o (lay h') (sta h').

Lemma climbs_from o h m r (short more : outcome -> heap -> Prop) : follows h m ->
  holds r (climbs o m short) ->
  (forall out h', short out h' -> more out h') -> holds r (climbs o h more).
Proof.
  intros F (Served & ? & Faulty & ?) ?. unfold holds, climbs. splits; eauto using follows_trans.
  - intros (n & ? & ?)%Served. eauto using follows_trans.
  - intros E c ?%F. now apply (Faulty E c).
Qed.
Lemma climbs_fail o h h' (short : outcome -> heap -> Prop) out : out <> Done -> follows h h' ->
  (out = Error -> forall c, ~ honest c (bak h)) -> (is_shortage out = true -> short out h') ->
    climbs o h short out h'.
Proof. now unfold climbs. Qed.
Lemma serves_backing o h h' k : serves o h h' -> sound (with_backing k h') ->
  serves o h (with_backing k h').
Proof. now intros []. Qed.

Lemma take_spec o h : sound h -> 0 < asked o ->
  holds (take o h) (climbs o h (fun out h' => lay h' = lay h /\ explained o h out h')).
Proof.
  intros S Asked. unfold take. destruct (allows_spec (now (allocated (sta h)) + size_for o))
    as [[-> _]|[R ?]].
  2: { destruct R as [-> | ->]; apply climbs_fail; auto; try easy; split; [easy| |easy|]; right;
      now left. }
  cbn [bind]. apply (holds_bind _ _ (fun out m => follows h m /\ lay m = lay h /\
    forall c, honest c (bak h) -> out = Done)).
  { unfold reserve. destruct (has_room h); [finish; auto|].
    eapply holds_bind; [now apply ask_only|unfold goes_on; tauto|].
    intros m (([[] ? ? ?] & _) & ? & _). now finish. }
  { intros out m ? (? & ? & Sure). apply climbs_fail; try easy;
      [now intros _ c ?%Sure|split; [easy|now intros c ?%Sure]]. }
  intros m (F & <- & _). apply (climbs_from _ _ _ _ (fun out h' => lay h' = lay m /\
    explained o m out h') _ F).
  2: { intros out h' [? E]. split; [easy|]. intros c ?. eauto. }
  apply follows_sound in F. clear h S. cbn zeta. destruct (room <? _) eqn:Room.
  { apply climbs_fail; auto; try easy. split; [easy|now left]. }
  apply Z.ltb_ge in Room. set (from := if remaps then _ else _).
  destruct (provide_spec (is_idle (lay m)) (down (start (spot_for o m))) (up (stop (spot_for o m)))
    from (bak m))
    as (K & New & Backed & Honest); [auto|]. unfold on_backing at 1.
    destruct (provide _ _ _ from _) as [out k]. cbn [fst snd] in *.
  apply (holds_bind _ _ (fun o' h' => o' = out /\ h' = with_backing k m)); [easy|..].
  - intros ? ? ? [-> ->]. apply climbs_fail; [easy|..].
    + apply follows_keeping; try easy. intros q [|[]]%New; [now apply F|easy].
    + now intros -> c [|[[|] _]]%Honest.
    + split; [easy|]. intros c [|(_ & _ & Why)]%Honest; [easy|]. right. right. split; [easy|].
      intros Remaps.
      destruct Why as [E|(needed & ? & ? & Each)]; [unfold from in E; now rewrite Remaps in E|].
      exists needed. splits; try easy. intros q [|
        [?%(housed_inside _ _ (sound_housed m F)) ?]]%Each; auto.
  - intros ? [<- ->]. destruct (commit_spec o m k F Asked Room K) as [Served Top];
      [intros q [|[]]%New; auto|auto|].
    finish. unfold climbs. splits; try easy. intros _. exists m. split; [auto|].
    apply serves_backing; [easy|].
    set (h' := commit _ _ _) in *. pose proof (serves_sound _ _ _ Served) as S'.
    destruct (provide_spec (fun _ => false) (down (top (lay m))) (down (new_top (spot_for o m)))
      CreateOnly (bak h'))
      as (K' & New' & _); [auto|]. apply (follows_keeping h');
        [easy|now apply (keeps_more _ _ _ _ K')|].
    intros q [|[_ Q]]%New'; [now apply S'|]. change (top (lay h'))
      with (top (place (lay m) (spot_for o m) (Live o))).
    pose proof (le_down (q + 1) (new_top (spot_for o m))). pose proof (le_down 0 (top (lay m))).
    pose proof (tiled_top _ (sound_tiled m F)). pose proof (pages_le 0 q). lia.
Qed.

Lemma if_short_spec o h r next (short more : outcome -> heap -> Prop) :
  holds r (climbs o h short) ->
  (forall out m, follows h m -> short out m -> holds (next m) (climbs o h more)) ->
  holds (if_short r next) (climbs o h more).
Proof.
  destruct r as [out m]. intros (? & F & ? & ?) Next. unfold if_short. cbn [fst snd] in *.
  destruct (is_shortage out) eqn:E; [|unfold holds, climbs; cbn; now rewrite E].
  apply (Next out); auto. apply F. now intros ->.
Qed.
Definition given_up o h out h' :=
  all at_rest (lay h') /\ forall c, honest c (bak h) -> out = NoAddresses \/
    hopeless c o (lay h') (sta h') /\ (compacts = true -> no_pins (lay h) ->
      straggler (lay h') 0 = None).

Lemma climb_spec o news h : sound h -> 0 < asked o ->
  holds (climb compact o news h) (climbs o h (given_up o h)).
Proof.
  intros S Asked. unfold climb. set (second := if_short (take _ _) _).
  assert (Take : forall m, follows h m -> holds (take o m) (climbs o h (fun out h' =>
    lay h' = lay m /\ explained o h out h'))).
  { intros m F. eapply (climbs_from _ _ _ _ _ _ F); [apply take_spec; eauto|]. intros out h' [? E].
    split; [easy|]. intros c ?. eauto. }
  assert (Second : holds second (climbs o h (fun out h' => all at_rest (lay h') /\
    explained o h out h'))).
  { eapply if_short_spec; [apply Take, learn_follows, S|]. intros _ m F _.
    eapply holds_bind; [apply drain_spec; eauto|..].
    - intros out d ? [(? & _ & Sure) ?]. apply climbs_fail;
        [easy|eauto using follows_trans| |congruence].
      intros _ c ?%(follows_honest _ _ F)%Sure. easy.
    - intros d [(Fd%(follows_trans _ _ _ F) & R & _) _].
      eapply (climbs_from _ h h); [auto|now apply Take|].
      intros out h' [-> ?]. auto. }
  unfold given_up. destruct compacts.
  2: { eapply (climbs_from _ h h); [auto|exact Second|]. intros out h' [? E]. split; [easy|].
    intros c [|]%E; [now left|now right]. }
  eapply if_short_spec; [exact Second|]. intros ? m F [R _]. unfold last_rung.
  destruct (compact_spec m) as (Fc%(follows_trans _ _ _ F) & Rc & Packed); eauto.
  destruct (compact m) as [done n]. cbn [fst snd] in *.
  assert (Plain : done <> NoAddresses -> holds (take o n) (climbs o h (fun out h' =>
    all at_rest (lay h') /\ forall c, honest c (bak h) -> out = NoAddresses \/
      hopeless c o (lay h') (sta h') /\ (true = true -> no_pins (lay h) ->
        straggler (lay h') 0 = None)))).
  { intros ?. eapply (climbs_from _ h h); [auto|now apply Take|]. intros last h' [L E].
    split; [now rewrite L|].
    intros c Honest. destruct (E c Honest); [now left|right]. split; [easy|]. intros _ N. rewrite L.
    destruct (Packed c) as [|[_ ->]]; eauto using no_pins_kept, follows_owners; easy. }
  destruct done; try now apply Plain.
  - eapply if_short_spec; [now apply Take|]. intros ? t ? [L _]. apply climbs_fail; try easy.
    cbn [snd fst]. rewrite L. auto.
  - apply climbs_fail; try easy. now intros _ c [|[]]%F%Packed.
Qed.

Lemma allocate_spec o news h : sound h -> 0 < asked o -> let h' :=
  snd (allocate compact o news h) in
  match fst (allocate compact o news h) with
  | Ok => exists m, follows h m /\ serves o m h'
  | DriverError => follows h h' /\ forall c, ~ honest c (bak h)
  | OutOfMemory r => follows h h' /\ exists out obtained, r = make_report o out obtained h' /\
    given_up o h out h'
  | Invalid => False end.
Proof.
  intros S Asked. unfold allocate. destruct (is_cached _ _) eqn:Cached.
  - exists h. split; [auto|]. unfold is_cached in Cached.
    pose proof (tiled_top _ (sound_tiled h S)).
    apply (commit_spec o h (bak h)); auto; [lia|apply dwindles_refl; auto|apply no_holes; lia].
  - destruct (climb_spec o news h S Asked) as (Served & F & Faulty & Short).
    destruct (climb _ _ _ _) as [out t]. cbn [fst snd] in *.
    assert (out <> Done -> follows h (snd (on_backing tidy t))) by (intros ?%F;
      eauto using follows_trans, tidy_follows).
    destruct out; try (split; [now apply H|]);
      try (do 2 eexists; split; [reflexivity|now apply Short]); [|auto].
    destruct Served as (m & ? & Served); [easy|]. exists m. split; [easy|].
    apply serves_backing; [easy|]. apply tidy_follows, Served.
Qed.
End Requests.
