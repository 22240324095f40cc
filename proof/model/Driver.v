(* All that is assumed of the driver's memory calls. A script decides which of them fail, and each
   theorem holds for every script. *)
From Vmmref Require Export Basics.

Inductive call :=
| Reserve | Unreserve | Create | Release | Map (p : Z) | SetAccess | Unmap (p : Z)
| Copy (from to bytes : Z) | WaitForStream | WaitForDevice
| MemAlloc (bytes : Z) | MemFree.
Inductive answer := Yes | NoMemory | OtherError.
(* As Outcome. [Unmappable] is its device_full from cuMemMap or cuMemSetAccess. *)
Inductive outcome := Done | Full | Unmappable | OverLimit | NoAddresses | Error.
Definition is_shortage o := match o with Done | Error => false | _ => true end.
Definition bind {A} (r : outcome * A) (next : A -> outcome * A) :=
  match r with (Done, a) => next a | _ => r end.
Notation "'let*' a := r 'in' next" := (bind r (fun a => next))
  (at level 200, a pattern, r at level 100, next at level 200).

(* The truth, which the allocator never reads: the pages that the driver has handed out, the most
   that they have been, and what is at each address. [Byte n i] is byte i of the block named n. *)
Inductive cell := Unmapped | Junk | Byte (name i : Z).
Record device := Device { handed : Z; high : Z; memory : Z -> cell }.

(* An answer comes with a page, which the allocator unmaps if it has the choice: see [vacate].
   Past the script's end all is Yes. The process cannot hold more than [capacity] pages. *)
Record oracle := Oracle { script : list (answer * Z); capacity : Z; calls : list call }.

Section Driver.
Context `{settings}.

Definition with_memory m d := Device (handed d) (high d) m.
Definition write a z (bytes : Z -> cell) d :=
  with_memory (fun x =>
    match memory d x with Unmapped => Unmapped | old =>
      if between a z x then bytes x else old end) d.

(* Of a call that succeeds. One that fails has none. *)
Definition effect c d :=
  let hand n := Device (handed d + n) (Z.max (high d) (handed d + n)) (memory d) in
  let wipe p new := with_memory (fun x => if down x =? p then new else memory d x) d in
  match c with
  | Create => hand 1
  | Release => hand (-1)
  | Map p => wipe p Junk
  | Unmap p => wipe p Unmapped
  | Copy from to n => write to (to + n) (fun x => memory d (x - to + from)) d
  | _ => d end.

(* Pages that have been mapped a second time, [by_] pages further on, show the same bytes there. *)
Definition alias first last by_ d :=
  write ((first + by_) * page) ((last + by_) * page) (fun x => memory d (x - by_ * page)) d.

Definition next_answer r := hd (Yes, 0) (script r).
Definition reply c r d :=
  match fst (next_answer r), c with
  | Yes, Create => if handed d <? capacity r then Done else Full
  | Yes, _ => Done
  | NoMemory, (Create | MemAlloc _) => Full
  | NoMemory, (Map _ | SetAccess) => Unmappable
  | NoMemory, Reserve => NoAddresses
  | _, _ => Error end.
Definition after c r := Oracle (tl (script r)) (capacity r) (c :: calls r).
End Driver.
