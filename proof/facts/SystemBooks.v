(* On the system path too, each counter is the sum that it stands for. *)
From Vmmref Require Export Tiling Paging SystemPath.

Section SystemBooks.
Context {config : settings}.

Definition balanced p :=
  now (requested (own_stats p)) = sum asked_for (given p) /\
  now (allocated (own_stats p)) = sum size (given p) /\
  now (own_reserved p) = sum raw_size (given p) + sum raw_size (unreturned p).
Ltac by_sums := unfold balanced in *; cbn -[Z.add Z.mul raw_size size asked_for] in *.

Lemma tidy_balanced p : balanced p -> balanced (snd (tidy_system p)).
Proof.
  unfold tidy_system. remember (unreturned p) as blocks eqn:E. revert p E.
  induction blocks as [|b rest IH]; intros p E B; [easy|]. cbn [give_back]. unfold ask_system.
  destruct (reply _ _ _); try exact B. apply IH; [easy|]. unfold balanced in B. rewrite <- E in B.
  by_sums. lia.
Qed.
Lemma take_balanced b p : balanced p -> balanced (snd (take_system b p)).
Proof.
  intros B%tidy_balanced. unfold take_system, ask_system. set (q := snd _) in *. clearbody q.
  destruct (allows _); try exact B. cbn [bind]. destruct (reply _ _ _); try exact B. by_sums. lia.
Qed.
Lemma step_balanced p e : balanced p -> balanced (snd (step_system p e)).
Proof.
  intros B0. unfold step_system. set (q := with_env _ p). assert (B : balanced q) by exact B0.
  clearbody q. destruct (op e); cbn [snd status]; auto using tidy_balanced.
  2, 3: destruct (find _ _) as [[a z []]|] eqn:F; try exact B; apply find_some in F as [F _].
  - destruct (_ <=? _); [easy|]. set (b := Block _ _ _).
    assert (balanced (snd (climb_system b q))) by (unfold climb_system, if_short; ifs;
      auto using take_balanced).
    destruct (climb_system b q). now apply tidy_balanced.
  - apply tidy_balanced. by_sums. rewrite !sum_without by easy. lia.
  - by_sums. rewrite !sum_without by easy. unfold raw_size, size in *.
    cbn [lo hi asked_for st asked] in *. lia.
Qed.
Lemma system_books history : balanced (run_system history).
Proof.
  unfold run_system. assert (B : balanced fresh_system) by easy. revert B. generalize fresh_system.
  induction history; intros p B; [easy|]. now apply IHhistory, step_balanced.
Qed.
End SystemBooks.
