(* The rule "slide", as src/allocator/compaction.cpp. No free is pending, and no work is queued. *)
From Vmmref Require Export Layout Backing.

Definition arena : Type := layout * backing.
Definition beside (l : layout) (r : outcome * backing) : outcome * arena := (fst r, (l, snd r)).

Section Compaction.
Context `{settings}.

(** * Where a block belongs *)

(* The end of the movable block before it. *)
Definition cursor l b :=
  fold_right (fun c x => if is_movable c && (hi c <=? lo b) then Z.max (hi c) x else x) 0
    (blocks l).
Fixpoint step_over walls to n :=
  match walls with
  | w :: rest => if to + n <=? lo w then to else step_over rest (Z.max to (hi w)) n
  | [] => to end.
Definition target l b := step_over (filter is_pinned (blocks l)) (cursor l b) (size b).
Definition straggler l from :=
  find (fun b => is_movable b && (from <=? lo b) && (target l b <? lo b)) (blocks l).

(** * With no page to be had, a block takes its own pages down *)

Definition is_in a z b := is_live b && (a <? hi b) && (lo b <? z).
Definition is_vacant l a z := negb (existsb (is_in a z) (blocks l)).
Definition convoy l first last := filter (is_in (first * page) (last * page)) (blocks l).
(* Where the chain of blocks that share pages ends. *)
Fixpoint reach live last :=
  match live with
  | b :: rest => if lo b <? last * page then reach rest (Z.max last (up (hi b))) else last
  | [] => last end.
Definition rehome first last by_ (a : arena) :=
  let* (l, k) := beside (fst a) (rehome_pages first last by_ (snd a)) in
  let l := if top l <? (last + by_) * page then grow l ((last + by_) * page) else l in
  (Done, (fold_left (fun l b => relocate l b (lo b + by_ * page)) (convoy l first last) l, k)).
(* Pages cannot be mapped over their own old place, so then they go by way of the arena's tail. *)
Definition lower first last by_ (a : arena) :=
  let* a := beside (fst a)
              (vacate_all (between (first + by_) (Z.min (last + by_) first)) (snd a)) in
  if last + by_ <=? first then rehome first last by_ a else
  let old_top := top (fst a) in
  let away := down old_top - first in
  let* a := rehome first last away a in
  let* (l, k) := rehome (first + away) (last + away) (by_ - away) a in
  (Done, (shrink l old_top, k)).

Inductive progress := Moved | Stays | LacksAddresses | Stopped (o : outcome).
Definition moved (r : outcome * arena) :=
  (match fst r with Done => Moved | o => Stopped o end, snd r).

Definition carry b to l k :=
  let first := down (lo b) in
  let last := reach (filter is_live (blocks l)) (up (hi b)) in
  let by_ := up to - first in
  if (by_ <? 0) && is_vacant l (first * page) (lo b) && forallb is_movable (convoy l first last)
     && is_vacant l to (Z.min (last + by_) first * page)
  then if (first <? last + by_) && (room <? top l + (last - first) * page)
       then (LacksAddresses, (l, k)) else moved (lower first last by_ (l, k))
  else (Stays, (l, k)).

(** * slide *)

Definition slide b l k :=
  let to := target l b in
  match provide (is_idle l) (down to) (up (to + size b)) IdleThenCreate k with
  | (Done, k) =>
    moved (let* (l, k) := beside l (ask (Copy (lo b) to (size b)) k) in
           (Done, (relocate l b to, k)))
  | (o, k) => if is_shortage o then carry b to l k else (Stopped o, (l, k)) end.

(* Movable blocks below [skipped] have been passed over. A later move may free the pages that they
   lacked, so then another pass follows. *)
Record pass := Pass { skipped : Z; has_moved : bool; lacked_addresses : bool; in_pass : arena }.
Definition sweep p : pass + outcome * arena :=
  let (l, k) := in_pass p in
  match straggler l (skipped p) with
  | Some b =>
    match slide b l k with
    | (Moved, a) => inl (Pass (skipped p) true (lacked_addresses p) a)
    | (Stays, a) => inl (Pass (hi b) (has_moved p) (lacked_addresses p) a)
    | (LacksAddresses, a) => inl (Pass (hi b) (has_moved p) true a)
    | (Stopped o, a) => inr (o, a) end
  | None =>
    if (0 <? skipped p) && has_moved p then inl (Pass 0 false false (l, k))
    else inr (if lacked_addresses p then NoAddresses else Done, (l, k)) end.
Definition height l := sum (fun b => if is_live b then lo b else 0) (blocks l).
Definition slide_all (a : arena) :=
  loop ((2 * height (fst a) + 1) * (room + 1)) sweep (Pass 0 false false a) (Error, a).
End Compaction.
