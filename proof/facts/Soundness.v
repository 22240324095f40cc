(* The invariant of a whole heap, and the steps of a call that change no live block. *)
From Vmmref Require Export Sliding Heap.

Definition touches j x := first_byte j <= x < end_byte j.
(* A free that is not known to have finished lies between the job and this ticket. *)
Definition waits busy j (t : Z) := exists t', before j <= t' <= t /\ In (on_stream j, t') busy.
(* Only the job's own stream can be given the byte. *)
Definition guards busy j x b :=
  match st b with
  | Live o => In (on_stream j) (stream o :: others o)
  | Clean => False
  | Pending s t spans =>
    on_stream j = s /\ waits busy j t /\ forall i, In i spans -> ~ fst i <= x < snd i
  | Held s us t => In (on_stream j) (s :: us) /\ waits busy j t end.
Definition guarded n b :=
  forall j x, In j (unfinished n) -> touches j x -> inside b x -> guards (busy n) j x b.
Record counted l s : Prop := {
  requested_true : now (requested s) = total asked_for l;
  allocated_true : now (allocated s) = total size l;
  movable_true : movable s = total movable_size l;
  below_peaks : now (requested s) <= peak (requested s) /\ now (allocated s) <= peak (allocated s);
  large_enough : forall b, owns l b -> 0 < asked_for b <= size b }.

Lemma identity_figures b : asked_for (identity b) = asked_for b /\ size (identity b) = size b /\
  movable_size (identity b) = movable_size b.
Proof.
  unfold asked_for, movable_size, is_movable. now destruct (identity_facts b) as [-> ->].
Qed.
Lemma counted_same l l' s : same_owners l l' -> counted l s -> counted l' s.
Proof.
  intros Same [R A M ? Large].
  assert (E : forall g, (forall b, g (identity b) = g b) -> total g l = total g l').
  { intros g G. rewrite <- !(total_ext (fun b => g (identity b)) g) by auto. symmetry. apply Same. }
  split; rewrite <- ?E by apply identity_figures; try easy.
  intros b (c & ?%Large & I)%(same_owners_in _ _ _ Same).
  pose proof (identity_figures b). pose proof (identity_figures c). rewrite I in *. lia.
Qed.

Section Soundness.
Context {config : settings} {V : valid config}.
Let P := page_positive.

Record sound h : Prop := {
  sound_good : good (lay h);
  sound_housed : housed (lay h) (bak h);
  sound_counted : counted (lay h) (sta h);
  sound_guarded : all (guarded (lan h)) (lay h);
  sound_jobs : forall j, In j (unfinished (lan h)) ->
    before j <= ticket (lan h) + 1 /\ forall x, touches j x -> In (down x) (backed (bak h)) }.
Record follows h h' : Prop := {
  follows_sound : sound h';
  follows_owners : same_owners (lay h) (lay h');
  follows_stats : sta h' = sta h;
  follows_honest : forall c, honest c (bak h) -> honest c (bak h') }.

Lemma sound_tiled h : sound h -> tiled (lay h).
Proof. now intros [[]]. Qed.
Lemma sound_stocked h : sound h -> stocked (bak h).
Proof. now intros [_ []]. Qed.
Lemma follows_refl h : sound h -> follows h h.
Proof. now split. Qed.
Lemma follows_trans a b c : follows a b -> follows b c -> follows a c.
Proof. intros [] []. split; eauto using same_owners_trans. congruence. Qed.
Hint Resolve sound_tiled sound_stocked follows_sound follows_refl follows_honest : core.

Lemma joins_guarded n : joins (guarded n).
Proof.
  intros a b (? & _ & _ & IA) (? & _ & _ & IB) E M A B j x J Touch X.
  specialize (A j x J Touch). specialize (B j x J Touch). unfold inside in *. cbn [lo hi join] in X.
  assert (Dry : forall i, In i (islands (join a b)) -> ~ fst i <= x < snd i).
  { apply join_islands; [cbn; lia|]. intros c C.
    assert (K : (lo c <= x < hi c -> guards (busy n) j x c) /\
                forall i, In i (islands c) -> lo c <= fst i /\ snd i <= hi c).
    { destruct C as [-> | ->]; (split; [easy|]); [intros i ?%IA|intros i ?%IB]; lia. }
    clear - K. destruct K as [G W]. unfold guards, is_clean, islands in *.
    destruct (st c); try easy.
    split; [easy|]. intros i I ?. specialize (W i I). apply G with (i := i); easy || lia. }
  assert (Either : guards (busy n) j x a \/ guards (busy n) j x b) by (destruct (Z_lt_dec x (hi a));
    [left; apply A|right; apply B]; lia).
  clear - M Dry Either. unfold guards, mergeable, is_usable, islands, waits in *.
  cbn [st join] in *.
  destruct (st a), (st b); try easy; destruct Either as [G|G]; try easy;
  destruct G as (? & (t & ? & ?) & _); (splits; [lia|exists t; split; [lia|easy]|easy]).
Qed.
Lemma parts_guarded n : parts (guarded n).
Proof.
  intros b a z _ G ? ? j x J Touch X. specialize (G j x J Touch ltac:(unfold inside in *; cbn in X;
    lia)).
  pose proof (part_islands b a z) as Clipped. unfold guards, islands in *. cbn [st part] in *.
  destruct (st b); try easy. destruct G as (? & ? & G). splits; try easy.
  intros i (_ & k & ?%G & ->)%Clipped. cbn. lia.
Qed.
Lemma job_in_arena h j x : sound h -> In j (unfinished (lan h)) -> touches j x ->
  0 <= x < top (lay h).
Proof.
  intros S J X. pose proof (housed_inside _ _ (sound_housed h S) _
    (proj2 (sound_jobs h S j J) x X)).
  destruct (tiled_paged (lay h)) as [t E]; [auto|]. pose proof (down_spec x).
  pose proof (pages_le t (down x)). pose proof (pages_le (down x + 1) t). lia.
Qed.
Lemma idle_unworked h j x : sound h -> In j (unfinished (lan h)) -> touches j x ->
  is_idle (lay h) (down x) = false.
Proof.
  intros S J X. destruct (is_idle _ _) eqn:E; [|easy].
  destruct (holder_in (lay h) x) as [B Inside]; eauto using job_in_arena.
  pose proof (sound_guarded h S _ B j x J X Inside) as G.
  apply (idle_clean _ _ _ (sound_tiled h S) E B) in Inside. unfold guards, is_clean in *.
  now destruct (st _).
Qed.

(** * Steps that change only the backing *)

Lemma follows_keeping h k : sound h -> keeps (is_idle (lay h)) (bak h) k ->
  (forall p, In p (backed k) -> 0 <= p * page < top (lay h)) -> follows h (with_backing k h).
Proof.
  intros S K ?. split; try easy; [|apply K]. split; try apply S; cbn.
  - split; [apply K|easy|]. intros b B. apply (still_filled _ _ _ _ K);
      [now apply S|eauto using idle_unowned].
  - intros j J. destruct (sound_jobs h S j J). split; [easy|]. intros x X.
    apply K; eauto using idle_unworked.
Qed.
Definition goes_on h (post : heap -> Prop) o h' :=
  follows h h' /\ (o = Done -> post h') /\ forall c, honest c (bak h) -> o = Done.
Lemma on_backing_spec f post h : sound h -> holds (f (bak h))
  (succeeds (is_idle (lay h)) (bak h) post) ->
  holds (on_backing f h) (fun o h' => goes_on h (fun h' => post (bak h')) o h' /\ lay h' = lay h /\
    lan h' = lan h).
Proof.
  intros S ([K Fewer] & ? & ?). unfold holds, goes_on. splits; try easy.
  apply follows_keeping; try easy. intros p ?%Fewer. now apply S.
Qed.
Lemma ask_only c h : sound h -> c <> Create -> (forall d, effect c d = d) ->
  holds (on_backing (ask c) h) (fun o h' =>
    goes_on h (fun h' => bak h' = refused c (bak h)) o h' /\ lay h' = lay h /\ lan h' = lan h).
Proof.
  intros. apply (on_backing_spec (ask c) (fun k => k = refused c (bak h))), harmless; auto.
Qed.
Lemma tidy_follows h : sound h -> follows h (snd (on_backing tidy h)).
Proof. intros S. apply (on_backing_spec tidy _ h S (tidy_spec _ _ (sound_stocked h S))). Qed.

(** * settle *)

Lemma advance_shape passed b (c := Block (lo b) (hi b) (advance passed (st b))) :
  is_live c = is_live b /\ incl (islands c) (islands b).
Proof. unfold is_live, islands. cbn. destruct (st b); cbn; ifs; split; easy. Qed.
Lemma learn_follows news h : sound h -> follows h (learn news h).
Proof.
  intros S. unfold learn. set (busy' := filter _ (busy _)). set (jobs := filter _ _).
  destruct (change_all_spec (advance (has_passed busy')) (lay h)) as (G & Top & Total & Keeps);
    auto using advance_shape.
  set (l := change_all _ _) in *. assert (Same : forall g, total g l = total g (lay h)).
  { intros g. rewrite Total. apply total_ext. now intros [? ? []] []. }
  split; try easy. split; cbn [lay bak sta lan]; try easy.
  - split; [auto|rewrite Top; apply S|]. intros b ?%(owns_same _ _ Same). now apply S.
  - eapply counted_same; [apply same_owners_total, Same|apply S].
  - apply Keeps; [apply joins_guarded|]. intros b B j x [J Open]%filter_In Touch X.
    pose proof (sound_guarded h S b B j x J Touch X) as Old.
    assert (Still : forall t, waits (busy (lan h)) j t -> waits busy' j t /\
      has_passed busy' (on_stream j) t = false).
    { intros t (t' & ? & ?). assert (In (on_stream j, t') busy').
      { apply filter_In. split; [easy|]. rewrite negb_true_iff, <- not_true_iff_false in *.
        contradict Open.
        apply existsb_exists in Open as ([s u] & ? & ?). apply existsb_exists. exists (s, u).
        split; [easy|lia]. }
      split; [now exists t'|]. apply negb_false_iff, existsb_exists. exists (on_stream j, t').
      split; [easy|lia]. }
    unfold guards in *. cbn [st busy]. destruct (st b) as [| |s t spans|s us t]; cbn [advance];
      try easy.
    + destruct Old as (<- & [? ->]%Still & ?). easy.
    + destruct Old as (Among & [? No]%Still). destruct (forallb _ us) eqn:All; [|easy].
      destruct Among as [->|I]; [now rewrite No|]. rewrite forallb_forall in All.
      now rewrite (All _ I) in No.
  - intros j [J _]%filter_In. now apply S.
Qed.
Lemma wait_for_spec idle streams : forall k, stocked k ->
  holds (wait_for streams k) (succeeds idle k (fun _ => True)).
Proof.
  induction streams; intros k S; cbn [wait_for]; [now apply succeeds_done|].
  eapply succeeds_bind; [now apply harmless|eauto].
Qed.
Lemma drain_spec h : sound h -> holds (drain h) (fun o h' =>
  goes_on h (fun h' => all at_rest (lay h')) o h' /\ is_shortage o = false).
Proof.
  intros S. unfold drain. set (streams := nodup _ _).
  assert (Kind : is_shortage (fst (wait_for streams (bak h))) = false).
  { generalize (bak h). induction streams; intros k; [easy|]. cbn. unfold ask, reply.
    destruct (fst (next_answer _)); cbn; auto. }
  eapply (holds_bind _ _ (fun o h' => goes_on h (fun _ => True) o h' /\ is_shortage o = false)).
  - split; [|easy]. apply (on_backing_spec (wait_for streams) (fun _ => True) h S), wait_for_spec.
    auto.
  - unfold goes_on. tauto.
  - intros m [[F _] _]. finish. unfold goes_on. splits; eauto using follows_trans, learn_follows.
    intros _.
    cbn [learn lay]. replace (filter _ (busy (lan m))) with (@nil (Z * Z)).
    + apply change_all_spec; eauto using advance_shape, joins_at_rest. intros b _.
      unfold at_rest, is_live, is_clean. cbn. destruct (st b) as [| | |s us t]; cbn; auto.
      replace (forallb _ us) with true; [auto|]. symmetry. now apply forallb_forall.
    + destruct (filter _ _) as [|[s t] ?] eqn:E; [easy|].
      assert (I : In (s, t) ((s, t) :: l)) by now left.
      rewrite <- E in I. apply filter_In in I as [I No].
      apply negb_true_iff, not_true_iff_false in No.
      destruct No. apply existsb_exists. exists (s, t). split; [easy|lia].
Qed.

(** * Compaction and trim *)

Lemma compact_spec h : sound h -> all at_rest (lay h) -> holds (compact h) (fun o h' =>
  follows h h' /\ all at_rest (lay h') /\ forall c, honest c (bak h) ->
    o = NoAddresses \/ o = Done /\ (no_pins (lay h) -> straggler (lay h') 0 = None)).
Proof.
  intros S R. unfold compact. destruct (straggler _ _) eqn:E; [|finish; auto].
  eapply holds_bind; [now apply ask_only|..].
  { intros o m ? ((? & _ & Sure) & -> & _). splits; auto. now intros c ?%Sure. }
  intros m ((F & _) & L & _). rewrite <- L in *. pose proof (follows_sound _ _ F) as Sm.
  destruct (slide_all_spec (lay m, bak m)) as [([[G R'] H] & Same & ?) Promise].
  { split; [split; [apply Sm|easy]|apply Sm]. }
  destruct (slide_all _) as [o [l k]]. cbn [fst snd] in *. finish. splits; eauto.
  apply (follows_trans _ _ _ F). split; try easy. split; try easy.
  apply (counted_same _ _ _ Same), Sm.
Qed.
Lemma busy_or_idle l p : calm l -> 0 <= p * page < top l ->
  is_vacant l (p * page) ((p + 1) * page) = true -> is_idle l p = true.
Proof.
  intros C ? Vacant%is_vacant_spec. pose proof C as [[T _] _]. destruct (tiled_paged l T) as [t ?].
  pose proof (pages_le t p). pose proof (pages_le (p + 1) t).
  destruct (vacant_hole l (p * page) ((p + 1) * page) C) as (? & Clean & ?); try easy; try lia.
  apply existsb_exists. exists (holder l (p * page)).
  split; [apply in_index; [apply T|auto using clean_free]|lia].
Qed.
Lemma empty_good : good (Layout [] [] 0).
Proof.
  pose proof room_natural. split; [split|]; try easy; cbn;
    [repeat constructor| |apply Z.divide_0_r].
  intros x. unfold between. ifs; lia.
Qed.
Lemma trim_spec h : sound h -> holds (trim h) (goes_on h (fun _ => True)).
Proof.
  intros S. unfold trim. eapply holds_bind; [now apply drain_spec|unfold goes_on; tauto|].
  intros d [(Fd & R%(fun f => f eq_refl) & _) _].
  destruct (on_backing_spec (vacate_all (is_idle (lay d))) _ d ltac:(eauto)
    (vacate_all_spec _ (bak d) ltac:(eauto)))
    as ((Fv%(follows_trans _ _ _ Fd) & Gone & Sure) & L & _).
  destruct (on_backing _ d) as [vacated v]. cbn [fst snd] in *.
  eapply (holds_bind _ _ (fun o t => follows h t /\ lay t = lay v /\
    incl (backed (bak t)) (backed (bak v)) /\
                                       forall c, honest c (bak h) -> o = Done)).
  { destruct (tidy_spec none (bak v)) as ([_ ?] & _ & ?); [eauto|]. finish.
    splits; eauto using follows_trans, tidy_follows. }
  { unfold goes_on. tauto. }
  intros t (Ft & L' & Fewer & _).
  apply (holds_bind _ _ (fun o m => o = vacated /\ m = t));
    [easy|intros ? ? ? [-> ->]; unfold goes_on; eauto|].
  intros ? [<- ->]. destruct (_ && _) eqn:Empty; [|now unfold holds, goes_on].
  eapply holds_bind; [apply ask_only; eauto; easy|..].
  { intros o m ? ((? & _ & ?) & _). unfold goes_on. splits; eauto using follows_trans. }
  intros u ((Fu & Same%(fun f => f eq_refl) & _) & L'' & _). finish. split; [|easy].
  apply (follows_trans _ _ _ Ft), (follows_trans _ _ _ Fu). pose proof (follows_sound _ _ Fu) as Su.
  assert (Nobody : forall b, ~ owns (lay u) b).
  { intros b [B Live]. pose proof (allocated_true _ _ (sound_counted u Su)) as A.
    rewrite (follows_stats _ _ Fu) in A. pose proof (in_arena _ b (sound_tiled u Su) B).
    enough (if_live size b <= total size (lay u)) by (unfold if_live, size in *; rewrite Live in *;
      lia).
    apply sum_term; [|easy]. intros c ?%(in_arena _ _ (sound_tiled u Su)). unfold if_live, size.
    ifs; lia. }
  assert (Bare : forall p, ~ In p (backed (bak u))).
  { intros p I. pose proof (housed_inside _ _ (sound_housed u Su) p I). rewrite Same in I.
    apply Fewer, Gone in I; [|easy]. replace (lay d) with (lay u) in * by congruence.
    rewrite busy_or_idle in I; try easy; [split; [apply Su|easy]|]. apply is_vacant_spec.
    now intros b ?%Nobody. }
  assert (Owners : same_owners (lay u) (Layout [] [] 0)).
  { intros g. symmetry. apply sum_zero. intros b ?. unfold if_live.
    ifs; [now destruct (Nobody b)|easy]. }
  split; try easy. split; try easy; cbn [lay bak sta lan]; [apply empty_good| | |apply Su].
  - split; [auto|now intros p ?%Bare|now intros b []].
  - apply (counted_same _ _ _ Owners), Su.
Qed.
End Soundness.

#[global] Hint Resolve sound_tiled sound_stocked follows_sound follows_refl follows_honest : core.
