(* A request that an honest driver has left hopeless needs more pages than can be had. *)
From Vmmref Require Export Counting.

Section Promise.
Context {config : settings} {V : valid config}.
Let P := page_positive.

(* The pages that a live block or the bytes from a to z touch. *)
Definition pages_touched l a z :=
  filter (fun p => between (down a) (up z) p ||
    existsb (is_in (p * page) ((p + 1) * page)) (blocks l))
    (range 0 (down room)).

Lemma too_many_bytes c n : Z.min limit device_bytes < n -> ~ obtainable c (up n).
Proof. unfold obtainable. pose proof (up_spec n). lia. Qed.
Lemma hopeless_pages c o h : sound h -> all at_rest (lay h) -> 0 < asked o -> remaps = true ->
  hopeless c o (lay h) (sta h) -> let p := spot_for o h in
  ~ obtainable c (up (total size (lay h) + size_for o)) \/
  stop p <= room /\ ~ obtainable c (len (pages_touched (lay h) (start p) (stop p))).
Proof.
  intros S R Asked Remaps [Bytes|[Room Needed]] p.
  { left. rewrite <- (allocated_true _ _ (sound_counted h S)). now apply too_many_bytes. }
  right. split; [easy|]. destruct (Needed Remaps) as (needed & Once & No & Each).
  fold (spot_for o h) p in Each, Room.
  contradict No. apply (obtainable_less _ _ _ No), len_incl; [easy|]. intros q Q%Each.
  destruct (spot_for_spec o h S Asked Room) as [[_ ? _ _] _].
  pose proof (tiled_top _ (sound_tiled h S)).
  assert (0 <= q * page < room) by (destruct Q as [Q|]; [revert Q; now apply touched_in_arena|lia]).
  apply filter_In. split.
  - apply in_range. pose proof (down_paged _ room_paged). pose proof (pages_le 0 q).
    pose proof (pages_le (down room) q). lia.
  - destruct Q as [|[? Busy]]; [unfold between; lia|]. destruct (existsb _ _) eqn:E; [lia|].
    rewrite busy_or_idle in Busy; try easy; [split; [apply S|easy]|]. unfold is_vacant.
    now rewrite E.
Qed.

(** * With nothing pinned *)

Lemma packed l b : calm l -> no_pins l -> straggler l 0 = None ->
  In b (blocks l) -> is_live b = false -> hi b = top l.
Proof.
  intros [[T C] R] N None B Free. pose proof (in_arena l b T B).
  destruct (Z.eq_dec (hi b) (top l)); [easy|exfalso].
  destruct (holder_in l (hi b) T) as [I Inside]; [lia|]. set (c := holder l _) in *.
  unfold inside in Inside.
  assert (lo c = hi b) by (destruct (apart l b c T B I) as [E|]; [rewrite <- E in *|]; lia).
  destruct (R c I) as [Live|], (R b B); try congruence.
  - pose proof (find_none _ _ None c I) as InPlace. cbn beta in InPlace.
    rewrite (N c), target_unpinned in InPlace by easy.
    destruct (cursor_spec l c) as ([|(d & [D ?] & ? & ?)] & _); [lia|].
    pose proof (in_arena l d T D).
    destruct (apart l b d T B D); [congruence|lia].
  - specialize (C b c B I ltac:(lia)). now rewrite clean_mergeable in C.
Qed.

Lemma packed_spot l n s : calm l -> no_pins l -> straggler l 0 = None -> 0 < n ->
  let p := choose l n s in
  (forall b, In b (blocks l) -> if is_live b then hi b <= start p else lo b = start p) /\
  up (stop p) <= up (start p + n).
Proof.
  intros C N None ? p. pose proof (fun b => packed l b C N None) as Tail. destruct C as [[T _] R].
  assert (Hole : forall h b, In h (blocks l) -> is_live h = false -> In b (blocks l) ->
                             if is_live b then hi b <= lo h else lo b = lo h).
  { intros h b I Free B. pose proof (Tail h I Free). pose proof (Tail b B).
    pose proof (in_arena l b T B).
    pose proof (in_arena l h T I). destruct (apart l b h T B I) as [->|];
      [now rewrite Free|ifs; lia]. }
  assert (Cut : forall a z, takes p n a z -> (page | z) \/ z = a + n ->
    up (stop p) <= up (start p + n)).
  { intros a z [-> ->] Z. ifs; [lia|]. destruct Z as [[t ->]| ->]; [|lia]. apply up_le.
    pose proof split_small. pose proof (up_spec (a + n)). pose proof (pages_le (up (a + n) + 1) t).
    pose proof (pages_le t (up (a + n))). lia. }
  assert (Dry : forall i, ~ In i (all_islands l)).
  { intros i (_ & Rest%R & _ & I & _)%(island_spec l i T).
    unfold at_rest, is_live, is_clean, islands in *. destruct (st _), Rest; easy. }
  destruct (choose_best l n s T) as [h [(I & Free%usable_free & _) _] Takes _ _|i _ [[I _] _]|
    _ _ Top _ Takes];
  [|now destruct (Dry i)|]; fold p in Takes; try fold p in Top; split.
  - rewrite (proj1 Takes). intros b. now apply Hole.
  - apply (Cut _ _ Takes). left. rewrite (Tail h I Free). apply T.
  - rewrite (proj1 Takes). intros b B. pose proof (in_arena l b T B). unfold shore.
    destruct (holder_in l (top l - 1) T) as [I Inside]; [lia|]. destruct (is_usable _ _) eqn:U.
    { apply Hole; eauto using usable_free. }
    destruct (find _ (all_islands l)) as [i|] eqn:F;
      [now destruct (Dry i (proj1 (find_some _ _ F)))|].
    destruct (is_live b) eqn:Live; [lia|]. specialize (Tail b B Live).
    rewrite (holder_is l b) in U by (easy || unfold inside; lia).
    destruct (R b B) as [|Clean]; [congruence|]. unfold is_clean, is_usable in *.
    now destruct (st b).
  - apply (Cut _ _ Takes). apply Z.max_case; [left|now right]. rewrite Top.
    apply Z.min_case; auto using room_paged.
Qed.

Lemma hopeless_packed c o h : sound h -> all at_rest (lay h) -> 0 < asked o -> remaps = true ->
  no_pins (lay h) -> straggler (lay h) 0 = None -> hopeless c o (lay h) (sta h) ->
  ~ obtainable c (up (total size (lay h) + size_for o)).
Proof.
  intros S R Asked Remaps N None [|[Room No]]%hopeless_pages; try easy.
  destruct (size_for_spec o) as [? _].
  destruct (packed_spot (lay h) (size_for o) (stream o)) as [Below Pages]; try easy;
    [split; [apply S|easy]|lia|].
  fold (spot_for o h) in Below, Pages. destruct (spot_for_spec o h S Asked Room) as [[_ ? _ _] _].
  set (p := spot_for o h) in *. pose proof (sound_tiled h S) as T.
  replace (total size (lay h)) with (start p).
  - contradict No. apply (obtainable_less _ _ _ No). etransitivity; [|exact Pages].
    pose proof (up_le (-1) (stop p)). replace (up (stop p)) with (len (range 0 (up (stop p))))
      by (rewrite len_range; lia).
    apply len_incl; [apply NoDup_filter, nodup_range|].
    intros q [?%in_range [Q|(b & B%Below & Q)%existsb_exists]%orb_prop]%filter_In;
    apply in_range; [unfold between in Q; lia|]. pose proof (up_le q (stop p)). unfold is_in in Q.
    if_in B; lia.
  - transitivity (sum (overlap 0 (start p)) (blocks (lay h)));
      [rewrite (tiles_overlap _ _ _ _ _ (tiled_tiles _ T)); lia|].
    apply sum_ext. intros b B. pose proof (in_arena _ b T B). specialize (Below b B).
    unfold overlap, if_live, size. ifs; lia.
Qed.
End Promise.
