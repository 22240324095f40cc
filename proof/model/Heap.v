(* The allocator's calls, as src/allocator/heap.cpp and device.cpp. *)
From Vmmref Require Export Compaction.

Record stats := Stats { requested : gauge; allocated : gauge; movable : Z }.
(* Work on some bytes, queued on a stream before the free that has the number [before]. *)
Record job := Job { first_byte : Z; end_byte : Z; on_stream : Z; before : Z }.
(* [busy] has each free, as stream and ticket, that is not known to have finished. [unfinished] is
   the truth about the application's work, which the allocator never reads. *)
Record lanes := Lanes { ticket : Z; busy : list (Z * Z); unfinished : list job }.
Record heap := Heap { lay : layout; bak : backing; sta : stats; lan : lanes; has_room : bool }.

Inductive operation :=
| Allocate (name bytes stream : Z) (movable : bool)
| Free (name : Z)
| Use (name stream : Z) (* record_stream, and work on that stream *)
| Pin (name change : Z)
| Retire (stream : Z)
| Compact | Trim | ResetPeaks.
(* One call, and all that the driver does in it. [fired] has an entry (s, t) for each event that is
   seen to have fired, and that was recorded on s after free t. *)
Record event := Event {
  op : operation; answers : list (answer * Z); pages_allowed : Z; fired : list (Z * Z) }.

Inductive cause := DeviceFull | Fragmentation | Limit | AddressSpace.
Record report := Report {
  why : cause; allocated_bytes : Z; pinned_bytes : Z; reserved_bytes : Z;
  total_free_bytes : Z; max_free_bytes : Z; backed_free_bytes : Z }.
Inductive result := Ok | Invalid | DriverError | OutOfMemory (r : report).

Definition fresh :=
  let zero := Gauge 0 0 in
  Heap (Layout [] [] 0) (Backing [] [] 0 zero (Device 0 0 (fun _ => Unmapped)) (Oracle [] 0 []))
    (Stats zero zero 0) (Lanes 0 [] []) false.
Definition with_backing k h := Heap (lay h) k (sta h) (lan h) (has_room h).
Definition on_backing (f : backing -> outcome * backing) h :=
  let r := f (bak h) in (fst r, with_backing (snd r) h).
Definition asked_for b := match st b with Live o => asked o | _ => 0 end.
Definition movable_size b := if is_movable b then size b else 0.
(* Counts a live block in, or with -1 out. *)
Definition count sign b s :=
  Stats (bump (sign * asked_for b) (requested s)) (bump (sign * size b) (allocated s))
    (movable s + sign * movable_size b).
Definition reset_stats s := Stats (reset (requested s)) (reset (allocated s)) (movable s).

Section Heap.
Context `{settings}.

(** * Streams *)

Definition covers (news : list (Z * Z)) s t :=
  existsb (fun '(s', t') => (s' =? s) && (t <=? t')) news.
Definition has_passed (busy : list (Z * Z)) s t :=
  negb (existsb (fun '(s', t') => (s' =? s) && (t' <=? t)) busy).
(* The rule "settle". The second filter is all that is assumed of events and waits. *)
Definition learn news h :=
  let busy := filter (fun '(s, t) => negb (covers news s t)) (busy (lan h)) in
  let jobs := filter (fun j => negb (covers news (on_stream j) (before j))) (unfinished (lan h)) in
  Heap (change_all (advance (has_passed busy)) (lay h)) (bak h) (sta h)
    (Lanes (ticket (lan h)) busy jobs) (has_room h).
Fixpoint wait_for (streams : list Z) k :=
  match streams with
  | _ :: rest => let* k := ask WaitForStream k in wait_for rest k | [] => (Done, k) end.
Definition drain h :=
  let* h := on_backing (wait_for (nodup Z.eq_dec (map fst (busy (lan h))))) h in
  (Done, learn (busy (lan h)) h).
Definition forget s old :=
  match old with
  | Live o =>
    let own := if stream o =? s then 0 else stream o in
    Live (Owner (name o) (asked o) own (filter (fun u => negb (has u [s; own])) (others o))
            (has_handle o) (pins o))
  | _ => old end.
Definition retire s h :=
  let* h := on_backing (ask WaitForStream) h in
  let h := learn [(s, ticket (lan h) + 1)] h in
  let l := if s =? 0 then lay h else change_all (forget s) (lay h) in
  (Done, Heap l (bak h) (sta h) (lan h) (has_room h)).

(** * One attempt *)

Definition size_for o := (asked o + alignment - 1) / alignment * alignment.
Definition spot_for o h := choose (lay h) (size_for o) (stream o).
(* The application fills its new block. *)
Definition commit o p h :=
  let filled := write (start p) (stop p) (fun x => Byte (name o) (x - start p)) (dev (bak h)) in
  Heap (place (lay h) p (Live o)) (with_device filled (bak h))
    (count 1 (Block (start p) (stop p) (Live o)) (sta h)) (lan h) (has_room h).
Definition is_cached p h :=
  (stop p <=? top (lay h)) && (len (holes (down (start p)) (up (stop p)) (bak h)) =? 0).
Definition reserve h :=
  if has_room h then (Done, h) else
  let* h := on_backing (ask Reserve) h in (Done, Heap (lay h) (bak h) (sta h) (lan h) true).
Definition take o h :=
  let* h := (allows (now (allocated (sta h)) + size_for o), h) in
  let* h := reserve h in
  let p := spot_for o h in
  if room <? stop p then (NoAddresses, h) else
  let from := if remaps then CreateThenIdle else CreateOnly in
  let* h := on_backing (provide (is_idle (lay h)) (down (start p)) (up (stop p)) from) h in
  let pad := provide (fun _ => false) (down (top (lay h))) (down (new_top p)) CreateOnly in
  (Done, snd (on_backing pad (commit o p h))).

(** * Compaction and trim *)

Definition compact h :=
  match straggler (lay h) 0 with
  | Some _ =>
    let* h := on_backing (ask WaitForDevice) h in
    let '(o, (l, k)) := slide_all (lay h, bak h) in
    (o, Heap l k (sta h) (Lanes (ticket (lan h)) (busy (lan h)) []) (has_room h))
  | None => (Done, h) end.
Definition trim h :=
  let* h := drain h in
  let (vacated, h) := on_backing (vacate_all (is_idle (lay h))) h in
  let* h := on_backing tidy h in
  let* h := (vacated, h) in
  if has_room h && (now (allocated (sta h)) =? 0) then
    let* h := on_backing (ask Unreserve) h in
    (Done, Heap (Layout [] [] 0) (bak h) (sta h) (lan h) false)
  else (Done, h).

(** * A request. [compaction] is [compact], except in Refuted.v. *)

Definition if_short {A} (r : outcome * A) next := if is_shortage (fst r) then next (snd r) else r.
Definition last_rung (compaction : heap -> outcome * heap) o h :=
  match compaction h with
  | (Error, h) => (Error, h)
  | (NoAddresses, h) => if_short (take o h) (fun h => (NoAddresses, h))
  | (_, h) => take o h end.
Definition climb compaction o news h :=
  let r := if_short (take o (learn news h)) (fun h => let* h := drain h in take o h) in
  if compacts then if_short r (last_rung compaction o) else r.
Definition make_report o outcome obtained h :=
  let live := now (allocated (sta h)) in
  let why :=
    match outcome, live + size_for o <=? obtained with
    | NoAddresses, _ => AddressSpace
    | (Full | OverLimit), true => Fragmentation
    | OverLimit, false => Limit
    | _, _ => DeviceFull end in
  Report why live (live - movable (sta h)) (now (reserved (bak h))) (top (lay h) - live)
    (fold_right Z.max 0 (map size (filter is_clean (index (lay h)))))
    (len (backed (bak h)) * page - live).
Definition allocate compaction o news h :=
  if is_cached (spot_for o h) h then (Ok, commit o (spot_for o h) h) else
  let (outcome, tried) := climb compaction o news h in
  let h := snd (on_backing tidy tried) in
  (match outcome with
   | Done => Ok
   | Error => DriverError
   | _ => OutOfMemory (make_report o outcome (now (reserved (bak tried))) h) end, h).

(** * Calls on a live block *)

Definition is_named n b := match st b with Live o => name o =? n | _ => false end.
Definition on_block n h (action : block -> owner -> result * heap) :=
  match find (is_named n) (blocks (lay h)) with
  | Some (Block _ _ (Live o) as b) => action b o
  | _ => (Invalid, h) end.
Definition free h b o :=
  let t := ticket (lan h) + 1 in
  let busy := map (fun s => (s, t)) (stream o :: others o) ++ busy (lan h) in
  Heap (change (lay h) b (freed o t)) (bak h) (count (-1) b (sta h))
    (Lanes t busy (unfinished (lan h))) (has_room h).
Definition amend h b o us n jobs :=
  let new := Live (Owner (name o) (asked o) (stream o) us (has_handle o) n) in
  Heap (change (lay h) b new) (bak h) (count 1 (Block (lo b) (hi b) new) (count (-1) b (sta h)))
    (Lanes (ticket (lan h)) (busy (lan h)) (jobs ++ unfinished (lan h))) (has_room h).
Definition use s h b o :=
  amend h b o (if has s (stream o :: others o) then others o else others o ++ [s]) (pins o)
    [Job (lo b) (hi b) s (ticket (lan h) + 1)].
Definition reset_peaks h :=
  let k := bak h in
  let d := Device (handed (dev k)) (handed (dev k)) (memory (dev k)) in
  Heap (lay h) (Backing (backed k) (stale k) (spares k) (reset (reserved k)) d (env k))
    (reset_stats (sta h)) (lan h) (has_room h).

(** * Histories *)

Definition status {A} (r : outcome * A) := (match fst r with Done => Ok | _ =>
  DriverError end, snd r).
Definition begin e h :=
  with_backing (with_driver (dev (bak h)) (Oracle (answers e) (pages_allowed e) []) (bak h)) h.
Definition step_with compaction h e :=
  let h := begin e h in
  match op e with
  | Allocate n bytes s by_handle =>
    if bytes <=? 0 then (Ok, h) else allocate compaction (Owner n bytes s [] by_handle 0) (fired e)
      h
  | Free n => on_block n h (fun b o => (Ok, free h b o))
  | Use n s => on_block n h (fun b o => (Ok, use s h b o))
  | Pin n more => on_block n h (fun b o =>
      if pins o + more <? 0 then (Invalid, h) else (Ok, amend h b o (others o) (pins o + more) []))
  | Retire s => status (retire s h)
  | Compact =>
    let (o, h) := let* h := drain h in compaction h in
    status (match o with NoAddresses => Done | _ => o end, snd (on_backing tidy h))
  | Trim => status (trim h)
  | ResetPeaks => (Ok, reset_peaks h) end.
Definition step := step_with compact.
Definition run history := fold_left (fun h e => snd (step h e)) history fresh.
End Heap.
