(* The settings, pages, and a loop. All numbers are unbounded. *)
From Coq Require Export ZArith List Bool.
Export ListNotations.
#[global] Open Scope Z_scope.
#[global] Open Scope bool_scope.

(* As Config and DeviceInfo, in bytes. [room] is the addresses that the pool has. *)
Class settings := {
  page : Z; alignment : Z; min_split : Z; padding : Z; room : Z; limit : Z; device_bytes : Z;
  remaps : bool; compacts : bool }.

(* What the allocator's validation of its settings and its rounding guarantee. *)
Class valid (s : settings) : Prop := {
  page_positive : 0 < page;
  alignment_positive : 0 < alignment;
  page_aligned : (alignment | page);
  split_small : min_split <= page;
  padding_natural : 0 <= padding;
  room_natural : 0 <= room;
  room_paged : (page | room) }.

(* The bytes from a up to b touch the pages from [down a] up to [up b]. Every range is half open. *)
Definition down `{settings} x := x / page.
Definition up `{settings} x := (x + page - 1) / page.
Definition between a b x := (a <=? x) && (x <? b).
Definition range a b := map (fun i => a + Z.of_nat i) (seq 0 (Z.to_nat (b - a))).
Definition has x := existsb (Z.eqb x).
Definition len {A} (l : list A) := Z.of_nat (length l).
Fixpoint sum {A} (f : A -> Z) l := match l with [] => 0 | a :: rest => f a + sum f rest end.

Record gauge := Gauge { now : Z; peak : Z }.
Definition bump n g := Gauge (now g + n) (Z.max (peak g) (now g + n)).
Definition reset g := Gauge (now g) (now g).

(* Repeats [step] until it gives [inr]. Coq wants a bound; the proofs show that none is reached. *)
Definition twice {A B} (step : A -> A + B) a := match step a with inl a => step a | r => r end.
Fixpoint steps {A B} bound (step : A -> A + B) :=
  match bound with xH => twice step | xO n | xI n => twice (steps n step) end.
Definition loop {A B} bound (step : A -> A + B) a (otherwise : B) :=
  match steps (Z.to_pos bound) step a with inl _ => otherwise | inr b => b end.
