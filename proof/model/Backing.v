(* Physical pages, as src/allocator/backing.cpp. It knows nothing of blocks, and has no undo. *)
From Vmmref Require Export Driver.

Record backing := Backing {
  backed : list Z; stale : list Z; spares : Z; reserved : gauge; dev : device; env : oracle }.

Definition with_pages b x n k := Backing b x n (reserved k) (dev k) (env k).
Definition with_stale x k := with_pages (backed k) x (spares k) k.
Definition with_driver d r k := Backing (backed k) (stale k) (spares k) (reserved k) d r.
Definition with_device d k := with_driver d (env k) k.

Section Backing.
Context `{settings}.

Definition ask c k :=
  match reply c (env k) (dev k) with
  | Done => (Done, with_driver (effect c (dev k)) (after c (env k)) k)
  | failure => (failure, with_driver (dev k) (after c (env k)) k) end.
Definition allows bytes :=
  if (limit <? device_bytes) && (limit <? bytes) then OverLimit
  else if device_bytes <? bytes then Full else Done.
Definition count_spare n k :=
  Backing (backed k) (stale k) (spares k + n) (bump (n * page) (reserved k)) (dev k) (env k).

Fixpoint gather n k :=
  match n with
  | S n =>
    let* k := (allows (now (reserved k) + page), k) in
    let* k := ask Create k in
    gather n (count_spare 1 k)
  | O => (Done, k) end.

(* Unmaps up to n of the backed pages that [which] allows. The C++ takes the coldest. No rule says
   so, and here any choice will do. *)
Fixpoint vacate n (which : Z -> bool) k :=
  match n, filter which (backed k) with
  | S n, (first :: _) as candidates =>
    let hint := snd (next_answer (env k)) in
    let p := if has hint candidates then hint else first in
    let* k := ask (Unmap p) k in
    vacate n which (with_pages (remove Z.eq_dec p (backed k)) (stale k) (spares k + 1) k)
  | _, _ => (Done, k) end.
Definition vacate_all which k := vacate (length (filter which (backed k))) which k.

Fixpoint unmap_stale pages k :=
  match pages with
  | p :: rest => let* k := ask (Unmap p) k in unmap_stale rest (with_stale rest k)
  | [] => (Done, k) end.
Fixpoint map_all pages k :=
  match pages with
  | p :: rest =>
    let* k := ask (Map p) k in
    let k := with_stale (p :: stale k) k in
    let* k := if has (p + 1) rest then (Done, k) else ask SetAccess k in
    map_all rest k
  | [] => (Done, k) end.
(* The new mappings are stale until all have succeeded. *)
Definition install pages k := let* k := unmap_stale (stale k) k in map_all pages k.

Definition rehome_pages first last by_ k :=
  let new := range (first + by_) (last + by_) in
  let* k := install new k in
  let kept := filter (fun p => negb (between first last p)) (backed k) in
  (Done, with_device (alias first last by_ (dev k))
           (with_pages (new ++ kept) (rev (range first last)) (spares k) k)).

Fixpoint release n k :=
  match n with
  | S n => let* k := ask Release k in release n (count_spare (-1) k)
  | O => (Done, k) end.
Definition tidy k := let* k := unmap_stale (stale k) k in release (Z.to_nat (spares k)) k.

(** * Heap::provide *)

Inductive source := CreateOnly | CreateThenIdle | IdleThenCreate.

Definition remap needed idle shortage k :=
  if len (filter idle (backed k)) <? needed - spares k then (shortage, k)
  else vacate (Z.to_nat (needed - spares k)) idle k.
Definition find_spares needed idle from k :=
  let* k := match from with IdleThenCreate => remap needed idle Done k | _ => (Done, k) end in
  let (o, k) := gather (Z.to_nat (needed - spares k)) k in
  match from, is_shortage o with
  | CreateOnly, _ | _, false => (o, k)
  | _, true => remap needed idle o k end.
Definition holes first last k := filter (fun p => negb (has p (backed k))) (range first last).
Definition provide (is_idle : Z -> bool) first last from k :=
  let new := holes first last k in
  if len new =? 0 then (Done, k) else
  let* k := find_spares (len new) (fun p => is_idle p && negb (between first last p)) from k in
  let* k := install new k in
  (Done, with_pages (new ++ backed k) [] (spares k - len new) k).
End Backing.
