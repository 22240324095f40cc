(* Every call keeps a heap sound, so every history ends in one. *)
From Vmmref Require Export Requests.

Section Histories.
Context {config : settings} {V : valid config}.

(* Each peak is the larger of what it was and the present value. *)
Definition rises s s' :=
  peak (requested s') = Z.max (peak (requested s)) (now (requested s')) /\
  peak (allocated s') = Z.max (peak (allocated s)) (now (allocated s')).
Definition stays_sound h h' := sound h' /\ rises (sta h) (sta h').

Lemma follows_stays h h' : sound h -> follows h h' -> stays_sound h h'.
Proof. intros [_ _ [] _ _] [? _ E _]. unfold stays_sound, rises. rewrite E. split; [easy|lia]. Qed.
Lemma begin_sound e h : sound h -> sound (begin e h).
Proof. now intros [? [[] ? ?] ? ? ?]. Qed.
Lemma on_block_spec n h action : sound h ->
  (forall b o, In b (blocks (lay h)) -> st b = Live o -> stays_sound h (snd (action b o))) ->
  stays_sound h (snd (on_block n h action)).
Proof.
  intros S Action. unfold on_block. destruct (find _ _) as [[? ? []]|] eqn:F;
    auto using follows_stays.
  apply find_some in F as []. now apply Action.
Qed.

Lemma free_spec h b o : sound h -> In b (blocks (lay h)) -> st b = Live o ->
  stays_sound h (free h b o).
Proof.
  intros S B St. assert (Live : is_live b = true) by (unfold is_live; now rewrite St).
  set (t := ticket (lan h) + 1).
  destruct (change_spec (lay h) b (freed o t)) as (G & Top & Total & Keeps); auto.
  { unfold freed. now destruct (others o). }
  assert (Dead : is_live (Block (lo b) (hi b) (freed o t)) = false) by (unfold freed;
    now destruct (others o)).
  assert (Owns : forall c, owns (change (lay h) b (freed o t)) c -> owns (lay h) c).
  { intros c [[-> ?]|[]]%(owns_after _ _ _ _ c (sound_tiled h S) (fun _ => B) Total); congruence. }
  unfold if_live in Total. rewrite Live, Dead in Total. split; [|easy].
  split; cbn [free lay bak sta lan]; fold t; try easy.
  - split; [auto|rewrite Top; apply S|]. intros c ?%Owns. now apply S.
  - apply (counted_after (lay h) _ (sta h) (fun g => g b) (fun _ => 0));
      cbn [count bump now peak requested allocated movable];
    try lia; [apply S| |easy]. intros c ?%Owns. now apply S.
  - apply Keeps; [apply joins_guarded|..].
    + intros c C j x J Touch X. pose proof (sound_guarded h S c C j x J Touch X) as Old.
      assert (forall more u, waits (busy (lan h)) j u -> waits (more ++ busy (lan h)) j u).
      { intros more u (t' & ? & ?). exists t'. auto with datatypes. }
      unfold guards in *. cbn [busy]. destruct (st c); intuition eauto.
    + intros j x J Touch X. pose proof (sound_guarded h S b B j x J Touch X) as Old.
      unfold guards in *. rewrite St in Old.
      assert (W : waits (map (fun s => (s, t)) (stream o :: others o) ++ busy (lan h)) j t).
      { exists t. split; [split; [now apply S|lia]|]. apply in_or_app. left.
        now apply (in_map (fun s => (s, t))). }
      unfold freed. cbn [st busy]. destruct (others o); [destruct Old as [|[]]|]; easy.
  - intros j [? ?]%(sound_jobs h S). split; [cbn; lia|easy].
Qed.

Lemma amend_spec h b o us n jobs : sound h -> In b (blocks (lay h)) -> st b = Live o ->
  incl (others o) us ->
  (forall j, In j jobs -> exists s, j = Job (lo b) (hi b) s (ticket (lan h) + 1) /\
    In s (stream o :: us)) ->
  stays_sound h (amend h b o us n jobs).
Proof.
  intros S B St More Jobs. assert (O : owns (lay h) b) by (unfold owns, is_live; now rewrite St).
  unfold amend. set (new := Live _). set (b' := Block _ _ new). pose proof (sound_tiled h S) as T.
  destruct (change_spec (lay h) b new) as (G & Top & Total & Keeps); auto. fold b' in Total, Keeps.
  pose proof (fun c => owns_after _ _ _ _ c T (fun _ => B) Total) as Owns.
  assert (Asked : asked_for b' = asked_for b /\ size b' = size b) by (unfold asked_for;
    now rewrite St).
  pose proof (large_enough _ _ (sound_counted h S) b O).
  pose proof (below_peaks _ _ (sound_counted h S)).
  unfold if_live in Total. rewrite (proj2 O) in Total.
  split; [|unfold rises; cbn [sta count bump now peak requested allocated]; lia].
  split; cbn [lay bak sta lan]; try easy.
  - split; [auto|rewrite Top; apply S|]. intros c [[-> _]|[]]%Owns; [|now apply S]. intros x X.
    destruct (housed_filled _ _ (sound_housed h S) b O x X) as [? ->]. unfold content.
    now rewrite St.
  - apply (counted_after (lay h) _ (sta h) (fun g => g b) (fun g => g b'));
      cbn [count bump now peak requested allocated movable];
    try lia; [apply S| |easy]. intros c [[-> _]|[]]%Owns; [lia|now apply S].
  - assert (Old : all (guarded (lan h)) (change (lay h) b new)).
    { apply Keeps; [apply joins_guarded|apply S|]. intros j x J Touch X.
      pose proof (sound_guarded h S b B j x J Touch X) as Old. unfold guards in Old.
      rewrite St in Old.
      destruct Old; [now left|right; auto]. }
    intros c C j x [(s & -> & ?)%Jobs|J]%in_app_iff Touch X; [|now apply Old].
    rewrite (unique _ c b' x (proj1 G)); try easy. apply Owns. now left.
  - intros j [(s & -> & _)%Jobs|J]%in_app_iff; [|now apply S]. split; [easy|]. intros x X.
    now apply (housed_filled _ _ (sound_housed h S) b O).
Qed.

Lemma retire_spec s h : sound h -> stays_sound h (snd (retire s h)).
Proof.
  intros S. change (holds (retire s h) (fun _ => stays_sound h)). unfold retire.
  eapply holds_bind; [now apply ask_only|intros o m _ [[F _] _]; now apply follows_stays|].
  intros w [[Fw _] _]. cbn zeta. set (m := learn _ w). finish.
  assert (F : follows h m) by (apply (follows_trans _ _ _ Fw), learn_follows; eauto).
  destruct (follows_stays h m S F) as [Sm Rises]. destruct (s =? 0); [easy|]. split; [|easy].
  assert (Idle : forall j, In j (unfinished (lan m)) -> on_stream j <> s).
  { intros j [[? _]%(sound_jobs w (follows_sound _ _ Fw)) Open]%filter_In. cbn in Open. lia. }
  clearbody m. destruct (change_all_spec (forget s) (lay m)) as (G & Top & Total & Keeps); auto.
  { now intros [? ? []]. }
  split; cbn [lay bak sta lan]; try easy; [..|apply Sm].
  - split; [auto|rewrite Top; apply Sm|].
    intros c (b & F'%(housed_filled _ _ (sound_housed m Sm)) & ->)%(owns_mapped _ _ _ _ Total).
    now destruct b as [? ? []].
  - destruct (sound_counted m Sm) as [R A M ? Large].
    split; rewrite ?Total, ?R, ?A, ?M; try (apply total_ext; now intros [? ? []]);
      [now rewrite <- R, <- A|].
    intros c (b & ?%Large & ->)%(owns_mapped _ _ _ _ Total). now destruct b as [? ? []].
  - apply Keeps; [apply joins_guarded|]. intros b B j x J Touch X.
    pose proof (sound_guarded m Sm b B j x J Touch X) as Old. specialize (Idle j J).
    unfold guards in *. cbn [st].
    destruct (st b) as [o| | |]; try easy. cbn [forget stream others].
    set (own := if _ =? _ then _ else _).
    destruct (Z.eq_dec own (on_stream j)) as [|Other]; [now left|right].
    destruct Old; [unfold own in Other; if_in Other; lia|]. apply filter_In. split; [easy|cbn; lia].
Qed.

Lemma reset_sound h : sound h -> sound (reset_peaks h).
Proof.
  intros [? [[? ? ? ? R ? ?] ? ?] [] ? ?]. split; try easy.
  split; [split|..]; try easy. cbn. now rewrite R.
Qed.

Definition compact_call h :=
  let (o, h) := let* h := drain h in compact h in
  status (match o with NoAddresses => Done | _ => o end, snd (on_backing tidy h)).
Lemma compact_call_spec h : sound h ->
  follows h (snd (compact_call h)) /\ forall c, honest c (bak h) -> fst (compact_call h) = Ok.
Proof.
  intros S. unfold compact_call. set (r := bind _ _).
  assert (F : holds r (fun o m => follows h m /\ forall c, honest c (bak h) -> o = NoAddresses \/
    o = Done)).
  { eapply holds_bind; [now apply drain_spec|intros o m _ [(? & _ & ?) _]; eauto|].
    intros d [(F & R & _) _].
    destruct (compact_spec d) as (? & _ & Sure); eauto. split; [eauto using follows_trans|].
    intros c [|[]]%F%Sure; auto. }
  destruct r as [o m], F as [F Sure]. cbn [fst snd] in F, Sure.
  split; [apply (follows_trans _ _ _ F), tidy_follows; eauto|now intros c [-> | ->]%Sure].
Qed.

Lemma step_spec h e : sound h ->
  sound (snd (step h e)) /\ (op e <> ResetPeaks -> rises (sta h) (sta (snd (step h e)))).
Proof.
  intros S%(begin_sound e). change (sta h) with (sta (begin e h)). unfold step, step_with. cbn zeta.
  set (m := begin e h) in *. clearbody m.
  destruct (op e) as [n bytes s by_handle| | | | | | |]; [..|split; [now apply reset_sound|easy]];
  match goal with |- sound ?h' /\ _ => enough (K : stays_sound m h') by now destruct K end.
  - destruct (_ <=? _) eqn:?; [auto using follows_stays|].
    pose proof (allocate_spec (Owner n bytes s [] by_handle 0) (fired e) m S ltac:(cbn; lia)) as A.
    destruct (allocate _ _ _ _) as [[] h']; cbn [fst snd] in *; try easy;
      try now apply follows_stays.
    destruct A as (t & [_ _ Same _] & [? _ E _]). unfold stays_sound, rises. now rewrite E, Same.
  - apply on_block_spec; [easy|]. intros. now apply free_spec.
  - apply on_block_spec; [easy|]. intros b o ? ?.
    apply amend_spec; try easy; [ifs; auto with datatypes|].
    intros j [<-|[]]. eexists. split; [easy|]. ifs; [now apply has_in|right; auto with datatypes].
  - apply on_block_spec; [easy|]. intros. ifs; [auto using follows_stays|now apply amend_spec].
  - now apply retire_spec.
  - now apply follows_stays, compact_call_spec.
  - now apply follows_stays, trim_spec.
Qed.

(* A call that does not succeed changes no live block, and only a fault ends in a driver error. *)
Lemma step_fails h e : sound h -> let (result, h') := step h e in
  (result <> Ok \/ op e = Compact \/ op e = Trim -> same_owners (lay h) (lay h')) /\
  (result = DriverError -> forall c, ~ honest c (bak (begin e h))).
Proof.
  intros S%(begin_sound e). change (lay h) with (lay (begin e h)). unfold step, step_with. cbn zeta.
  set (m := begin e h) in *. clearbody m. fold (compact_call m).
  destruct (op e) as [n bytes s by_handle| | | |s| | |]; unfold on_block;
  try (destruct (find _ _) as [[? ? []]|]; ifs; now intuition easy).
  - destruct (_ <=? _) eqn:?; [easy|].
    pose proof (allocate_spec (Owner n bytes s [] by_handle 0) (fired e) m S ltac:(cbn; lia)) as A.
    destruct (allocate _ _ _ _) as [[] h']; cbn [fst snd] in *; [intuition easy|easy|..];
      now destruct A as [[]].
  - unfold retire. destruct (ask_only WaitForStream m) as ((F & _ & Sure) & _); try easy.
    destruct (on_backing _ m) as [[] w]; cbn [fst snd bind status] in *; [intuition easy|..];
    (split; [intros _; apply F|now intros _ c ?%Sure]).
  - destruct (compact_call_spec m S) as [F Sure]. destruct (compact_call m). cbn [fst snd] in *.
    split; [intros _; apply F|now intros -> c ?%Sure].
  - destruct (trim_spec m S) as (F & _ & Sure). split; [intros _; apply F|]. intros E c D%Sure.
    now rewrite D in E.
  - easy.
Qed.

(* The same allocation: only its streams and pins may differ, and its address if it could move. *)
Definition lives_on b c :=
  (forall n, is_named n c = is_named n b) /\ asked_for c = asked_for b /\ size c = size b /\
  (is_movable b = false -> lo c = lo b).
Lemma same_lives_on l l' b : same_owners l l' -> owns l b -> exists c, owns l' c /\ lives_on b c.
Proof.
  intros Same (c & ? & E)%(same_owners_in l' l); [|now intros g]. exists c. split; [easy|].
  destruct (identity_facts b) as [St Size]. rewrite E in St, Size.
  destruct (identity_facts c) as [St' Size'].
  rewrite St' in St. unfold lives_on, is_named, asked_for. rewrite St. splits; try easy; [lia|].
  intros Pinned. unfold identity in E. replace (is_movable c) with (is_movable b) in E
    by (unfold is_movable; now rewrite St).
  rewrite Pinned in E. now subst.
Qed.
Lemma step_keeps h e b : sound h -> owns (lay h) b ->
  (forall n, op e = Free n -> is_named n b = false) ->
  exists c, owns (lay (snd (step h e))) c /\ lives_on b c.
Proof.
  intros S0 B NotFreed. pose proof (proj1 (step_spec h e S0)) as S'.
  pose proof (step_fails h e S0) as Fails.
  assert (Same : fst (step h e) <> Ok \/ op e = Compact \/ op e = Trim ->
    exists c, owns (lay (snd (step h e))) c /\ lives_on b c).
  { destruct (step h e). intros ?%Fails. eauto using same_lives_on. }
  clear Fails S'. apply (begin_sound e) in S0 as S. change (lay h) with (lay (begin e h)) in B.
  revert Same.
  unfold step, step_with. cbn zeta. set (m := begin e h) in *. clearbody m.
  pose proof (sound_tiled m S) as T.
  assert (Stay : exists c, owns (lay m) c /\ lives_on b c) by now exists b.
  assert (Change : forall d new, In d (blocks (lay m)) -> islands (Block (lo d) (hi d) new) = [] ->
    (b = d -> is_live (Block (lo d) (hi d) new) = true /\ lives_on b (Block (lo d) (hi d) new)) ->
    exists c, owns (change (lay m) d new) c /\ lives_on b c).
  { intros d new D None Own. destruct (change_spec _ d new T D None) as (_ & _ & Total & _).
    setoid_rewrite (owns_after _ _ _ _ _ T (fun _ => D) Total).
    destruct (same_block b d) as [[]%Own|]; [eauto|exists b; split; [auto|easy]]. }
  destruct (op e) as [n bytes s by_handle|n| | |s| | |]; intros Same; auto; unfold on_block.
  2-4: destruct (find _ _) as [[? ? []]|] eqn:F; try easy; apply find_some in F as [].
  - destruct (_ <=? _) eqn:?; [easy|].
    pose proof (allocate_spec (Owner n bytes s [] by_handle 0) (fired e) m S ltac:(cbn; lia)) as A.
    destruct (allocate _ _ _ _) as [[] h']; try (apply Same; now left).
    destruct A as (t & F & [_ _ _ Total]).
    destruct (same_lives_on _ _ b (follows_owners _ _ F) B) as (c & C%owns_total & ?). exists c.
    split; [|easy].
    apply owns_total. rewrite Total. pose proof
      (is_spec c (granted (Owner n bytes s [] by_handle 0) t)). lia.
  - apply Change; [easy|unfold freed; now destruct (others _)|]. intros ->.
    now rewrite NotFreed in * by easy.
  - apply Change; try easy. now intros ->.
  - destruct (_ <? _); [easy|]. apply Change; try easy. now intros ->.
  - revert Same. unfold retire. destruct (ask_only WaitForStream m) as ((F & _) & _); try easy.
    destruct (on_backing _ m) as [[] w]; intros Same; try (apply Same; now left). clear Same.
    cbn [fst snd bind status lay] in *.
    apply (fun F => follows_trans _ _ _ F (learn_follows [(s,
      ticket (lan w) + 1)] w (follows_sound _ _ F))) in F.
    destruct (same_lives_on _ _ b (follows_owners _ _ F) B) as (c & C & On).
    destruct (s =? 0); [eauto|].
    destruct (change_all_spec (forget s) _ (sound_tiled _ (follows_sound _ _ F)))
      as (_ & _ & Total & _); [now intros [? ? []]|].
    eexists. split; [apply (owns_mapped _ _ _ _ Total); eauto|now destruct c as [? ? []]].
Qed.

Lemma run_sound history : sound (run history).
Proof.
  unfold run. assert (S : sound fresh).
  { split; try easy; [apply empty_good|split;
      [split; try easy; [constructor|now left]|easy|now intros b []]|].
    split; try easy. now intros b []. }
  revert S. generalize fresh. induction history; intros h S; [easy|].
  now apply IHhistory, step_spec.
Qed.
End Histories.
