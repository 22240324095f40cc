(* Facts about sums, pages and the loop, and the tactics that the other files share. *)
From Coq Require Export Lia ZifyBool Sorted.
From Coq Require FinFun.
From Vmmref Require Export Basics.

Ltac splits := repeat match goal with |- _ /\ _ => split end.
Ltac inv H := inversion H; subst; clear H.
(* Case analysis on each [if] in the goal, and on the one in a hypothesis. *)
Ltac ifs := repeat match goal with |- context [if ?c then _ else _] =>
  lazymatch c with context [if _ then _ else _] => fail | _ => destruct c eqn:? end end.
Ltac if_in H := match type of H with context [if ?c then _ else _] => destruct c eqn:? end.

Section Sums.
Context {A : Type}.
Implicit Types (f g : A -> Z) (l : list A).

Lemma sum_le f g l : (forall a, In a l -> f a <= g a) -> sum f l <= sum g l.
Proof.
  induction l as [|a l IH]; cbn; intros E; [lia|].
  specialize (IH (fun b I => E b (or_intror I))). specialize (E a (or_introl eq_refl)). lia.
Qed.
Lemma sum_ext f g l : (forall a, In a l -> f a = g a) -> sum f l = sum g l.
Proof. intros E. apply Z.le_antisymm; apply sum_le; intros a I; rewrite (E a I); lia. Qed.
Lemma sum_const n l : sum (fun _ => n) l = len l * n.
Proof. unfold len. induction l; cbn [sum length]; lia. Qed.
Lemma sum_zero f l : (forall a, In a l -> f a = 0) -> sum f l = 0.
Proof. intros E. rewrite (sum_ext _ _ _ E), sum_const. lia. Qed.
Lemma sum_plus f g l : sum (fun a => f a + g a) l = sum f l + sum g l.
Proof. induction l; cbn; lia. Qed.
Lemma sum_nonneg f l : (forall a, In a l -> 0 <= f a) -> 0 <= sum f l.
Proof. intros E. apply sum_le in E. rewrite sum_const in E. lia. Qed.
Lemma sum_term f l a : (forall a, In a l -> 0 <= f a) -> In a l -> f a <= sum f l.
Proof.
  induction l as [|b l IH]; cbn; intros E I; [easy|].
  assert (N : forall a, In a l -> 0 <= f a) by auto. pose proof (sum_nonneg f l N).
  specialize (E b (or_introl eq_refl)). destruct I as [->|I]; [|specialize (IH N I)]; lia.
Qed.
Lemma sum_witness f l : 0 < sum f l -> exists a, In a l /\ 0 < f a.
Proof.
  induction l as [|b l IH]; cbn; intros P; [lia|].
  destruct (Z_lt_dec 0 (f b)); [eauto|]. destruct IH as (a & ? & ?); [lia|eauto].
Qed.
Lemma sum_filter f p l : sum f (filter p l) = sum (fun a => if p a then f a else 0) l.
Proof. induction l as [|a l]; cbn; [easy|]. destruct (p a); cbn; lia. Qed.
Lemma sum_map {B} f (g : B -> A) m : sum f (map g m) = sum (fun b => f (g b)) m.
Proof. induction m; cbn; lia. Qed.
Lemma len_app l l' : len (l ++ l') = len l + len l'.
Proof. unfold len. rewrite app_length. lia. Qed.
Lemma len_filter p l : len l = len (filter p l) + len (filter (fun a => negb (p a)) l).
Proof. unfold len. induction l as [|a l]; cbn; [easy|]. destruct (p a); cbn [negb length]; lia. Qed.
Lemma len_incl l l' : NoDup l -> incl l l' -> len l <= len l'.
Proof. intros. apply inj_le, NoDup_incl_length; easy. Qed.
Lemma len_zero l : len l = 0 -> l = [].
Proof. destruct l; easy. Qed.
Lemma nodup_app l l' : NoDup l -> NoDup l' -> (forall a, In a l -> ~ In a l') -> NoDup (l ++ l').
Proof.
  induction 1; cbn; intros N D; [easy|]. constructor; [rewrite in_app_iff|]; firstorder.
Qed.
Lemma sorted_filter (R : A -> A -> Prop) p l : StronglySorted R l -> StronglySorted R (filter p l).
Proof.
  induction 1 as [|a l S IH F]; cbn; [constructor|]. destruct (p a); [constructor|]; try easy.
  rewrite Forall_forall in *. intros b [? _]%filter_In. auto.
Qed.
End Sums.

Lemma sum_swap {A B} (f : A -> B -> Z) l m :
  sum (fun a => sum (f a) m) l = sum (fun b => sum (fun a => f a b) l) m.
Proof. induction l; cbn; [now rewrite sum_zero|]. rewrite sum_plus. lia. Qed.

Lemma has_in x l : has x l = true <-> In x l.
Proof.
  unfold has. rewrite existsb_exists. split; [intros (y & ? & ->%Z.eqb_eq); easy|exists x; split;
    [easy|lia]].
Qed.
Lemma in_range a z p : In p (range a z) <-> a <= p < z.
Proof.
  unfold range. rewrite in_map_iff. split.
  - intros (i & <- & ?%in_seq). lia.
  - exists (Z.to_nat (p - a)). rewrite in_seq. lia.
Qed.
Lemma nodup_range a z : NoDup (range a z).
Proof. apply FinFun.Injective_map_NoDup; [intros i j; lia|apply seq_NoDup]. Qed.
Lemma len_range a z : len (range a z) = Z.max 0 (z - a).
Proof. unfold len, range. rewrite map_length, seq_length. lia. Qed.

(* A loop whose measure falls at each step ends by itself. *)
Lemma loop_rule {A B} (I : A -> Prop) (Q : B -> Prop) (measure : A -> Z) bound step a otherwise :
  I a -> measure a <= bound -> (forall a, I a -> 0 <= measure a) ->
  (forall a, I a -> match step a with inl b => I b /\ measure b < measure a | inr b => Q b end) ->
  Q (loop bound step a otherwise).
Proof.
  intros Ia Bound Natural Step.
  pose (runs n (f : A -> A + B) := forall a, I a ->
    match f a with inl b => I b /\ measure b + n <= measure a | inr b => Q b end).
  assert (Twice : forall n m f, runs n f -> m <= 2 * n -> runs m (twice f)).
  { intros n m f R L b Ib. unfold twice. pose proof (R b Ib) as R1. destruct (f b) as [c|]; [|easy].
    pose proof (R c (proj1 R1)). destruct (f c); intuition lia. }
  assert (Steps : forall n, runs (Z.pos n + 1) (steps n step)).
  { induction n; cbn [steps]; [eapply Twice; [eassumption|lia]..|apply (Twice 1); [|lia]].
    intros b Ib. specialize (Step b Ib). destruct (step b); intuition lia. }
  unfold loop. specialize (Steps (Z.to_pos bound) a Ia). destruct (steps _ _ _) as [b|]; [|easy].
  specialize (Natural b (proj1 Steps)). lia.
Qed.

Section Pages.
Context {config : settings} {V : valid config}.
Let P := page_positive.

Definition aligned x := (alignment | x).
Lemma aligned_paged x : (page | x) -> aligned x.
Proof. apply Z.divide_trans, page_aligned. Qed.
Lemma aligned_ops x y : aligned x -> aligned y ->
  aligned (x + y) /\ aligned (x - y) /\ aligned (Z.max x y) /\ aligned (Z.min x y).
Proof.
  unfold aligned. intros. splits; auto using Z.divide_add_r, Z.divide_sub_r;
  [apply Z.max_case|apply Z.min_case]; easy.
Qed.
Lemma aligned_zero : aligned 0.
Proof. apply Z.divide_0_r. Qed.

Lemma down_spec x : down x * page <= x < down x * page + page.
Proof. unfold down. pose proof (Z.div_mod x page). pose proof (Z.mod_pos_bound x page). lia. Qed.
Lemma up_spec x : up x * page - page < x <= up x * page.
Proof. pose proof (down_spec (x + page - 1)). unfold up, down in *. lia. Qed.
Lemma pages_le p q : p <= q <-> p * page <= q * page.
Proof. nia. Qed.
Lemma le_down p x : p <= down x <-> p * page <= x.
Proof. pose proof (down_spec x). nia. Qed.
Lemma up_le p x : up x <= p <-> x <= p * page.
Proof. pose proof (up_spec x). nia. Qed.
Lemma down_between a z x : a <= down x < z <-> a * page <= x < z * page.
Proof. pose proof (le_down a x). pose proof (le_down z x). lia. Qed.
Lemma down_shift x n : down (x + n * page) = down x + n.
Proof. apply Z.div_add. lia. Qed.
Lemma down_page p : down (p * page) = p.
Proof. apply Z.div_mul. lia. Qed.
Lemma down_paged x : (page | x) -> down x * page = x.
Proof. intros [p ->]. now rewrite down_page. Qed.
Lemma touched_iff a z p : down a <= p < up z <-> a < (p + 1) * page /\ p * page < z.
Proof. pose proof (le_down (p + 1) a). pose proof (up_le p z). lia. Qed.
Lemma touched_by_byte a z x : a <= x < z -> down a <= down x < up z.
Proof. rewrite touched_iff. pose proof (down_spec x). lia. Qed.
Lemma touching_byte a z p : a < z -> down a <= p < up z -> exists x, a <= x < z /\ down x = p.
Proof.
  rewrite touched_iff. intros. exists (Z.max a (p * page)).
  pose proof (down_between p (p + 1) (Z.max a (p * page))). lia.
Qed.
End Pages.

#[global] Hint Resolve aligned_zero aligned_paged Z.divide_factor_r : core.
#[global] Hint Extern 1 (aligned (_ + _)) => apply aligned_ops : core.
#[global] Hint Extern 1 (aligned (_ - _)) => apply aligned_ops : core.
#[global] Hint Extern 1 (aligned (Z.max _ _)) => apply aligned_ops : core.
#[global] Hint Extern 1 (aligned (Z.min _ _)) => apply aligned_ops : core.
#[global] Hint Extern 1 (aligned 0) => apply aligned_zero : core.
#[global] Hint Extern 2 (aligned _) => apply aligned_paged : core.
