(* The books of the system path, where each request is one cuMemAlloc. The driver places the blocks,
   so here each starts at 0. *)
From Vmmref Require Export Heap.

Record system := System {
  given : list block; unreturned : list block; own_stats : stats; own_reserved : gauge;
  own_env : oracle }.
Definition fresh_system := System [] [] (sta fresh) (Gauge 0 0) (Oracle [] 0 []).

Section SystemPath.
Context `{settings}.

(* cuMemAlloc aligns to 256 bytes, and any more is paid for. *)
Definition raw_size b := size b + Z.max alignment 256 - 256.
Definition with_env r p := System (given p) (unreturned p) (own_stats p) (own_reserved p) r.
Definition ask_system c p := (reply c (own_env p) (dev (bak fresh)),
  with_env (after c (own_env p)) p).

Fixpoint give_back blocks p :=
  match blocks with
  | b :: rest =>
    let* p := ask_system MemFree p in
    give_back rest
      (System (given p) rest (own_stats p) (bump (- raw_size b) (own_reserved p)) (own_env p))
  | [] => (Done, p) end.
Definition tidy_system p := give_back (unreturned p) p.
Definition take_system b p :=
  let p := snd (tidy_system p) in
  let* p := (allows (now (own_reserved p) + raw_size b), p) in
  let* p := ask_system (MemAlloc (raw_size b)) p in
  (Done, System (b :: given p) (unreturned p) (count 1 b (own_stats p))
           (bump (raw_size b) (own_reserved p)) (own_env p)).
(* The ladder's rungs are all the same here. *)
Definition climb_system b p :=
  let r := if_short (take_system b p) (take_system b) in
  if compacts then if_short r (take_system b) else r.
Definition report_system why p :=
  let live := now (allocated (own_stats p)) in
  OutOfMemory (Report why live (live - movable (own_stats p)) (now (own_reserved p)) 0 0 0).
Definition exchange b kept dropped p :=
  System (kept ++ without b (given p)) (dropped ++ unreturned p)
    (fold_right (count 1) (count (-1) b (own_stats p)) kept) (own_reserved p) (own_env p).

Definition step_system p e :=
  let p := with_env (Oracle (answers e) 0 []) p in
  let on_block n action :=
    match find (is_named n) (given p) with
    | Some (Block _ _ (Live o) as b) => (Ok, action b o) | _ => (Invalid, p) end in
  match op e with
  | Allocate n bytes s by_handle =>
    if bytes <=? 0 then (Ok, p) else
    let o := Owner n bytes s [] by_handle 0 in
    let (outcome, p) := climb_system (Block 0 (size_for o) (Live o)) p in
    let p := snd (tidy_system p) in
    (match outcome with
     | Done => Ok | Error => DriverError | OverLimit => report_system Limit p
     | _ => report_system DeviceFull p end, p)
  | Free n => on_block n (fun b _ => snd (tidy_system (exchange b [] [b] p)))
  | Pin n more => on_block n (fun b o =>
      let o := Owner n (asked o) (stream o) [] (has_handle o) (pins o + more) in
      exchange b [Block 0 (size b) (Live o)] [] p)
  | Use _ _ => (Ok, p)
  | Retire _ => status (ask_system WaitForStream p)
  | Compact => (Ok, snd (tidy_system p))
  | Trim => status (tidy_system p)
  | ResetPeaks =>
    (Ok, System (given p) (unreturned p) (reset_stats (own_stats p)) (reset (own_reserved p))
           (own_env p)) end.
Definition run_system history := fold_left (fun p e => snd (step_system p e)) history fresh_system.
End SystemPath.
