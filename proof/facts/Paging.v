(* Whichever driver call fails, the books of the pages stay true and no needed page is touched. *)
From Vmmref Require Export Arithmetic Backing.

Definition holds {A} (r : outcome * A) (Q : outcome -> A -> Prop) := Q (fst r) (snd r).
Lemma holds_bind {A} r next (P Q : outcome -> A -> Prop) : holds r P ->
  (forall o a, o <> Done -> P o a -> Q o a) -> (forall a, P Done a -> holds (next a) Q) ->
  holds (bind r next) Q.
Proof. destruct r as [[] a]; intros R Fail Go; first [now apply Go|now apply Fail]. Qed.
Lemma holds_weaken {A} (r : outcome * A) (P Q : outcome -> A -> Prop) :
  holds r P -> (forall o a, P o a -> Q o a) -> holds r Q.
Proof. unfold holds. auto. Qed.
Ltac finish := unfold holds; cbn [fst snd].

Section Paging.
Context {config : settings} {V : valid config}.
Let P := page_positive.

(* The driver would let the process hold c pages, and so would the limit. *)
Definition obtainable c n := n <= c /\ n * page <= limit /\ n * page <= device_bytes.
(* No call will fail, but for a creation beyond c pages. *)
Definition honest c k := capacity (env k) = c /\ Forall (fun a => fst a = Yes) (script (env k)).
Definition is_refusal o := o = Full \/ o = OverLimit.

Record stocked k : Prop := {
  backed_once : NoDup (backed k);
  stale_apart : forall p, In p (stale k) -> ~ In p (backed k);
  spares_natural : 0 <= spares k;
  handed_out : handed (dev k) = len (backed k) + spares k;
  reserved_true : reserved k = Gauge (handed (dev k) * page) (high (dev k) * page);
  within_limit : handed (dev k) = 0 \/ handed (dev k) * page <= Z.min limit device_bytes;
  backed_mapped : forall x, In (down x) (backed k) -> memory (dev k) x <> Unmapped }.
(* Only pages that are [idle] may have been unmapped or changed. *)
Record keeps (idle : Z -> bool) k k' : Prop := {
  keeps_stocked : stocked k';
  keeps_pages : forall p, In p (backed k) -> idle p = false -> In p (backed k');
  keeps_bytes : forall x, In (down x) (backed k) -> idle (down x) = false ->
    memory (dev k') x = memory (dev k) x;
  keeps_honest : forall c, honest c k -> honest c k' }.
Definition dwindles idle k k' := keeps idle k k' /\ incl (backed k') (backed k).
Definition none (p : Z) := false.

Lemma obtainable_less c n m : obtainable c n -> m <= n -> obtainable c m.
Proof. unfold obtainable. pose proof (pages_le m n). lia. Qed.
Lemma allows_spec n : allows n = Done /\ n <= Z.min limit device_bytes \/
  is_refusal (allows n) /\ Z.min limit device_bytes < n.
Proof. unfold allows, is_refusal. ifs; [right|right|left]; split; auto; lia. Qed.
Lemma keeps_trans idle a b c : keeps idle a b -> keeps idle b c -> keeps idle a c.
Proof. intros [] []. split; auto. intros. transitivity (memory (dev b) x); auto. Qed.
Lemma keeps_more (idle more : Z -> bool) a b :
  keeps idle a b -> (forall p, more p = false -> idle p = false) -> keeps more a b.
Proof. intros [] ?. split; auto. Qed.
Lemma dwindles_refl idle k : stocked k -> dwindles idle k k.
Proof. intros S. now split; [split|]. Qed.
Lemma dwindles_trans idle a b c : dwindles idle a b -> dwindles idle b c -> dwindles idle a c.
Proof. intros [] []. split; eauto using keeps_trans, incl_tran. Qed.
Lemma dwindles_stocked idle a b : dwindles idle a b -> stocked b.
Proof. now intros [[]]. Qed.
Lemma dwindles_honest idle a b c : dwindles idle a b -> honest c a -> honest c b.
Proof. intros [[]]. auto. Qed.
Hint Resolve dwindles_refl dwindles_stocked dwindles_honest : core.

(** * One call *)

Definition called c k := with_driver (effect c (dev k)) (after c (env k)) k.
Definition refused c k := with_driver (dev k) (after c (env k)) k.

Lemma honest_after cap c k k' : env k' = after c (env k) -> honest cap k -> honest cap k'.
Proof. unfold honest. intros -> [? F]. split; [easy|]. cbn. destruct F; cbn; auto. Qed.
Lemma refused_dwindles idle c k : stocked k -> dwindles idle k (refused c k).
Proof.
  intros []. split; [split; [split|..]|]; try easy. intros cap. now apply (honest_after _ c).
Qed.
Lemma ask_spec c k : holds (ask c k) (fun o k' =>
  o = Done /\ k' = called c k \/
  o <> Done /\ k' = refused c k /\
  forall cap, honest cap k -> c = Create /\ o = Full /\ cap <= handed (dev k)).
Proof.
  assert (K : forall cap, honest cap k -> reply c (env k) (dev k) = Done \/
                c = Create /\ reply c (env k) (dev k) = Full /\ cap <= handed (dev k)).
  { intros cap [<- F]. unfold reply. replace (fst _) with Yes by (unfold next_answer;
      now destruct F).
    destruct c; auto. ifs; auto. right. splits; easy || lia. }
  unfold ask. destruct (reply _ _ _); finish; [now left|right; splits; try easy..];
  intros cap [|]%K; easy.
Qed.
(* The common case: nothing is lost, and with an honest driver nothing fails. *)
Definition succeeds idle k (post : backing -> Prop) o k' :=
  dwindles idle k k' /\ (o = Done -> post k') /\ forall c, honest c k -> o = Done.
Lemma succeeds_bind idle k r next (mid post : backing -> Prop) : holds r (succeeds idle k mid) ->
  (forall m, dwindles idle k m -> mid m -> holds (next m) (succeeds idle m post)) ->
  holds (bind r next) (succeeds idle k post).
Proof.
  intros R Next. eapply holds_bind; [exact R|unfold succeeds; tauto|]. intros m (D & M & _).
  eapply holds_weaken; [apply Next; auto|]. intros o k' (D' & ? & ?).
  unfold succeeds. splits; eauto using dwindles_trans.
Qed.
Lemma succeeds_weaken idle k r (mid post : backing -> Prop) : holds r (succeeds idle k mid) ->
  (forall m, mid m -> post m) -> holds r (succeeds idle k post).
Proof. unfold holds, succeeds. intuition eauto. Qed.
Lemma succeeds_done idle k (post : backing -> Prop) :
  stocked k -> post k -> holds (Done, k) (succeeds idle k post).
Proof. unfold holds, succeeds. auto. Qed.
Lemma succeeds_from idle k m r post : dwindles idle k m ->
  holds r (succeeds idle m post) -> holds r (succeeds idle k post).
Proof. intros D (? & ? & ?). unfold holds, succeeds. splits; eauto using dwindles_trans. Qed.
Lemma succeeds_ask idle c k next post : stocked k -> c <> Create ->
  holds (next (called c k)) (succeeds idle k post) ->
  holds (bind (ask c k) next) (succeeds idle k post).
Proof.
  intros S ? Next. eapply holds_bind; [apply ask_spec| |now intros m [[_ ->]|[]]].
  intros o m ? [[]|(_ & -> & F)]; [easy|]. unfold succeeds.
  splits; [now apply refused_dwindles|easy|].
  now intros cap []%F.
Qed.
Lemma harmless idle c k : stocked k -> c <> Create -> effect c (dev k) = dev k ->
  holds (ask c k) (succeeds idle k (fun k' => k' = refused c k)).
Proof.
  intros S ? E. eapply holds_weaken; [apply ask_spec|]. unfold called, succeeds. rewrite E.
  pose proof (refused_dwindles idle c k S).
  intros o m [[-> ->]|(? & -> & F)]; splits; auto. now intros cap []%F.
Qed.
Ltac by_fields c :=
  split; [split; [split|..]|]; cbn -[down Z.mul Z.add]; auto using incl_refl;
  try (intros cap; now apply (honest_after _ c)).

(** * The loops *)

Lemma counted idle c n k : stocked k ->
  c = Create /\ n = 1 /\ (handed (dev k) + 1) * page <= Z.min limit device_bytes \/
  c = Release /\ n = -1 /\ 0 < spares k -> dwindles idle k (count_spare n (called c k)).
Proof.
  intros [? ? ? ? R ? ?] Which.
  assert (bump (n * page) (reserved k) =
          Gauge ((handed (dev k) + n) * page) (Z.max (high (dev k)) (handed (dev k) + n) * page)).
  { rewrite R. unfold bump. cbn. rewrite <- Z.mul_max_distr_nonneg_r by lia. f_equal; lia. }
  unfold len in *. destruct Which as [(-> & -> & ?)|(-> & -> & ?)];
  [by_fields Create|by_fields Release]; unfold len; lia.
Qed.
Lemma gather_spec idle n : forall k, stocked k -> holds (gather n k) (fun o k' =>
  dwindles idle k k' /\ (o = Done -> spares k' = spares k + Z.of_nat n) /\
  forall c, honest c k -> o = Done \/ is_refusal o /\ ~ obtainable c (handed (dev k') + 1)).
Proof.
  induction n as [|n IH]; intros k S; cbn [gather]; [finish; splits; auto; lia|].
  rewrite (reserved_true k S). cbn [now].
  destruct (allows_spec (handed (dev k) * page + page)) as [[-> ?]|[R ?]].
  2: { replace (bind _ _) with (allows (handed (dev k) * page + page), k)
      by (now destruct R as [-> | ->]).
       finish. splits; [auto|destruct R; congruence|]. right. unfold obtainable. split; [easy|lia].
       }
  cbn [bind]. eapply holds_bind; [apply ask_spec|..].
  - intros o m ? [[]|(_ & -> & F)]; [easy|]. splits; [now apply refused_dwindles|easy|].
    intros c (_ & -> & ?)%F. right. split; [now left|]. unfold obtainable. cbn. lia.
  - intros m [[_ ->]|[]]; [|easy].
    assert (D : dwindles idle k (count_spare 1 (called Create k))) by (apply counted;
      intuition lia).
    eapply holds_weaken; [apply IH; eauto|]. intros o k' (? & Spares & ?).
    splits; eauto using dwindles_trans. intros ->%Spares.
    cbn [spares count_spare called with_driver]. lia.
Qed.
Lemma release_spec idle n : forall k, stocked k -> Z.of_nat n = spares k ->
  holds (release n k) (succeeds idle k (fun k' => spares k' = 0)).
Proof.
  induction n as [|n IH]; intros k S N; cbn [release]; [now apply succeeds_done|].
  assert (D : dwindles idle k (count_spare (-1) (called Release k))) by (apply counted;
    intuition lia).
  apply succeeds_ask; try easy. eapply succeeds_from, IH; eauto.
  cbn [spares count_spare called with_driver]. lia.
Qed.

Lemma len_remove p list : NoDup list -> In p list -> len (remove Z.eq_dec p list) = len list - 1.
Proof.
  unfold len. induction 1 as [|q list Fresh _ IH]; cbn [remove In length]; [easy|].
  destruct (Z.eq_dec p q) as [->|]; [rewrite notin_remove by easy; lia|].
  intros [|?%IH]; cbn [length]; lia.
Qed.
Lemma filter_remove (f : Z -> bool) p list :
  filter f (remove Z.eq_dec p list) = remove Z.eq_dec p (filter f list).
Proof.
  induction list as [|q list IH]; cbn; [easy|].
  destruct (Z.eq_dec p q) eqn:E, (f q) eqn:F; cbn; rewrite ?E, ?F; congruence.
Qed.
Lemma vacate_spec idle n : forall k, stocked k -> Z.of_nat n <= len (filter idle (backed k)) ->
  holds (vacate n idle k) (succeeds idle k (fun k' => spares k' = spares k + Z.of_nat n /\
    len (filter idle (backed k')) = len (filter idle (backed k)) - Z.of_nat n)).
Proof.
  induction n as [|n IH]; intros k S N; cbn [vacate]; [apply succeeds_done; [easy|lia]|].
  destruct (filter idle (backed k)) as [|first more] eqn:E; [cbn in N; lia|].
  set (p := if has _ _ then _ else _).
  assert (C : In p (first :: more)) by (unfold p; ifs; [now apply has_in|now left]).
  clearbody p. rewrite <- E in *. pose proof C as [B Idle]%filter_In.
  apply succeeds_ask; try easy. set (m := with_pages _ _ _ _).
  assert (D : dwindles idle k m).
  { destruct S. by_fields (Unmap p).
    - rewrite <- remove_alt. now apply NoDup_filter.
    - intros q ? []%in_remove. now apply (stale_apart0 q).
    - lia.
    - rewrite len_remove by easy. lia.
    - intros x []%in_remove. ifs; [lia|auto].
    - intros q ? ?. apply in_in_remove; congruence.
    - intros x ? ?. ifs; [|easy]. replace p with (down x) in Idle by lia. congruence.
    - now intros q []%in_remove. }
  assert (L : len (filter idle (backed m)) = len (filter idle (backed k)) - 1).
  { cbn. rewrite filter_remove. apply len_remove; [apply NoDup_filter, S|easy]. }
  eapply succeeds_from, succeeds_weaken; [exact D|apply IH; eauto; lia|].
  change (spares m) with (spares k + 1). cbn beta. lia.
Qed.
Lemma vacate_all_spec idle k : stocked k ->
  holds (vacate_all idle k) (succeeds idle k (fun k' => forall p, In p (backed k') ->
    idle p = false)).
Proof.
  intros S. eapply succeeds_weaken; [now apply vacate_spec|]. cbn beta. intros m [_ L] p B.
  destruct (idle p) eqn:?; [|easy]. assert (F :
    In p (filter idle (backed m))) by now apply filter_In.
  now rewrite (len_zero (filter _ _)) in F by (unfold len in *; lia).
Qed.

Lemma unbacked_call idle c p x k : stocked k -> ~ In p (backed k) -> c = Map p \/ c = Unmap p ->
  incl x (p :: stale k) -> dwindles idle k (with_stale x (called c k)).
Proof.
  intros [] ? C X. assert (forall y, In (down y) (backed k) -> down y =? p = false).
  { intros y ?. apply Z.eqb_neq. congruence. }
  destruct C as [-> | ->]; [by_fields (Map p)|by_fields (Unmap p)];
  try (intros q [<-|]%X; now auto); intros y B; rewrite H0; auto.
Qed.
Lemma unmap_stale_spec idle pages : forall k, stocked k -> stale k = pages ->
  holds (unmap_stale pages k) (succeeds idle k (fun k' => spares k' = spares k /\ stale k' = [])).
Proof.
  induction pages as [|p rest IH]; intros k S E; cbn [unmap_stale]; [now apply succeeds_done|].
  assert (D : dwindles idle k (with_stale rest (called (Unmap p) k))).
  { apply (unbacked_call _ _ p); auto; [apply S|]; rewrite E; auto with datatypes. }
  apply succeeds_ask; try easy. eapply succeeds_from; [exact D|]. refine (IH _ _ _); eauto.
Qed.
Lemma map_all_spec idle pages : forall k, stocked k ->
  (forall p, In p pages -> ~ In p (backed k)) ->
  holds (map_all pages k) (succeeds idle k (fun k' => spares k' = spares k /\
    forall x, In (down x) pages \/ memory (dev k) x <> Unmapped -> memory (dev k') x <> Unmapped)).
Proof.
  induction pages as [|p rest IH]; intros k S Fresh; cbn [map_all].
  { apply succeeds_done; cbn; intuition. }
  apply succeeds_ask; try easy. cbn zeta. set (m := with_stale _ _).
  assert (D : dwindles idle k m) by (apply (unbacked_call _ _ p); auto with datatypes).
  eapply succeeds_from; [exact D|].
  apply (succeeds_bind _ _ _ _ (fun k' => dev k' = dev m /\ spares k' = spares k)).
  - ifs; [apply succeeds_done; eauto|]. eapply succeeds_weaken; [apply harmless; eauto; easy|].
    now intros ? ->.
  - intros k' D' [Dev Spares]. eapply succeeds_weaken; [apply IH; eauto|].
    + intros q ? ?%D'%D. apply (Fresh q); auto with datatypes.
    + cbn beta. rewrite Dev. intros z [? M]. split; [lia|]. intros x X. apply M. cbn -[down] in *.
      ifs; [now right|]. intuition lia.
Qed.
Lemma install_spec idle pages k : stocked k -> (forall p, In p pages -> ~ In p (backed k)) ->
  holds (install pages k) (succeeds idle k (fun k' =>
    spares k' = spares k /\ forall x, In (down x) pages -> memory (dev k') x <> Unmapped)).
Proof.
  intros S Fresh. eapply succeeds_bind; [now apply unmap_stale_spec|]. intros m D [<- _].
  eapply succeeds_weaken; [apply map_all_spec; eauto|cbn beta; intuition eauto].
  intros p ? ?%D. now apply (Fresh p).
Qed.
Lemma tidy_spec idle k : stocked k -> holds (tidy k) (succeeds idle k (fun k' => spares k' = 0)).
Proof.
  intros S. eapply succeeds_bind; [now apply unmap_stale_spec|]. intros m D%dwindles_stocked _.
  apply release_spec; [easy|]. pose proof (spares_natural m D). lia.
Qed.
End Paging.

#[global] Hint Resolve dwindles_refl dwindles_stocked dwindles_honest : core.
