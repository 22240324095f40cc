(* Placement, as src/allocator/layout.cpp. It knows nothing of the driver. *)
From Vmmref Require Export Basics.

(* [name] stands for the pointer or the handle. Stream 0 is the legacy one. *)
Record owner := Owner {
  name : Z; asked : Z; stream : Z; others : list Z; has_handle : bool; pins : Z }.
Inductive state :=
| Live (o : owner)
| Clean
| Pending (s ticket : Z) (islands : list (Z * Z))
| Held (s : Z) (others : list Z) (ticket : Z).
Record block := Block { lo : Z; hi : Z; st : state }.
(* The index has its own copy of each block that is not live. The arena ends at [top]. *)
Record layout := Layout { blocks : list block; index : list block; top : Z }.

Definition same_block (a b : block) : {a = b} + {a <> b}.
Proof. do 2 (decide equality; try apply Z.eq_dec); repeat (try apply Z.eq_dec; decide equality).
Defined.

Definition size b := hi b - lo b.
Definition is_live b := match st b with Live _ => true | _ => false end.
Definition is_clean b := match st b with Clean => true | _ => false end.
Definition is_movable b := match st b with Live o => has_handle o && (pins o =? 0) | _ => false end.
Definition is_pinned b := is_live b && negb (is_movable b).
Definition is_usable s b :=
  match st b with Clean => true | Pending s' _ _ => s' =? s | _ => false end.
Definition islands b := match st b with Pending _ _ spans => spans | _ => [] end.
(* Beyond the arena, an empty block at its end. *)
Definition holder l x :=
  match find (fun b => between (lo b) (hi b) x) (blocks l) with
  | Some b => b | None => Block (top l) (top l) Clean end.

(** * The list and the index *)

Fixpoint insert b list :=
  match list with
  | c :: rest => if lo c <? lo b then c :: insert b rest else b :: list | [] => [b] end.
Fixpoint without b list :=
  match list with c :: rest => if same_block b c then rest else c :: without b rest | [] => [] end.
Definition link b l :=
  if hi b <=? lo b then l
  else Layout (insert b (blocks l)) (if is_live b then index l else b :: index l) (top l).
Definition unlink b l :=
  Layout (without b (blocks l)) (if is_live b then index l else without b (index l)) (top l).
Definition with_top t l := Layout (blocks l) (index l) t.
(* The part of a block from a to z, in the same state. *)
Definition part b a z :=
  let clip spans :=
    filter (fun i => fst i <? snd i) (map (fun i => (Z.max a (fst i), Z.min z (snd i))) spans) in
  Block a z (match st b with Pending s t spans => Pending s t (clip spans) | other => other end).

Section Rules.
Context `{settings}.

(** * merge *)

Definition mergeable a b :=
  match st a, st b with
  | Pending s _ _, _ => is_usable s b
  | Clean, (Clean | Pending _ _ _) => true
  | _, _ => false end.
Fixpoint fuse (spans : list (Z * Z)) :=
  match spans with
  | i :: rest =>
    match fuse rest with
    | j :: more => if snd i =? fst j then (fst i, snd j) :: more else i :: j :: more
    | [] => [i] end
  | [] => [] end.
Definition known_clean b := if is_clean b && (page <=? size b) then [(lo b, hi b)] else islands b.
Definition join a b :=
  let spans := fuse (known_clean a ++ known_clean b) in
  Block (lo a) (hi b)
    match st a, st b with
    | Pending s t _, Pending _ t' _ => Pending s (Z.max t t') spans
    | Pending s t _, _ | _, Pending s t _ => Pending s t spans
    | _, _ => Clean end.
Definition first_pair (joins : block -> block -> bool) l :=
  find (fun '(a, b) => joins a b) (combine (blocks l) (tl (blocks l))).
Definition merge l :=
  loop (len (blocks l)) (fun l =>
    match first_pair (fun a b => is_clean a && is_clean b) l, first_pair mergeable l with
    | Some (a, b), _ | None, Some (a, b) => inl (link (join a b) (unlink a (unlink b l)))
    | None, None => inr l end) l l.

(** * free and settle *)

Definition change l b new := merge (link (Block (lo b) (hi b) new) (unlink b l)).
Definition change_all (f : state -> state) l :=
  let each := map (fun b => Block (lo b) (hi b) (f (st b))) in
  merge (Layout (each (blocks l)) (each (index l)) (top l)).
Definition freed o ticket :=
  match others o with [] => Pending (stream o) ticket [] | us => Held (stream o) us ticket end.
Definition advance (has_passed : Z -> Z -> bool) old :=
  let waiting s t spans := if has_passed s t then Clean else Pending s t spans in
  match old with
  | Pending s t spans => waiting s t spans
  | Held s us t => if forallb (fun u => has_passed u t) us then waiting s t [] else old
  | _ => old end.

(** * place *)

(* The request gets [start] to [stop]. What follows is clean up to [clean_to], and as it was from
   there on. *)
Record spot := Spot { start : Z; stop : Z; clean_to : Z; new_top : Z }.

Definition is_before a b := (size a <? size b) || (size a =? size b) && (lo a <? lo b).
Fixpoint least list :=
  match list with
  | a :: rest =>
    match least rest with Some b => Some (if is_before b a then b else a) | None => Some a end
  | [] => None end.
Definition all_islands l :=
  flat_map (fun b => map (fun i => Block (fst i) (snd i) Clean) (islands b)) (blocks l).
Definition shore l s :=
  let last := holder l (top l - 1) in
  if is_usable s last then lo last
  else match find (fun i => hi i =? top l) (all_islands l) with Some i => lo i | None => top l end.
Definition choose l n s :=
  let fitting := filter (fun b => is_usable s b && (n <=? size b)) in
  let cut a z := if min_split <=? z - a - n then a + n else z in
  match least (fitting (index l)), least (fitting (all_islands l)) with
  | Some b, _ => Spot (lo b) (cut (lo b) (hi b)) (lo b) (top l)
  | None, Some i => Spot (lo i) (cut (lo i) (hi i)) (hi i) (top l)
  | None, None =>
    let a := shore l s in
    let z := Z.min room (up (a + n + padding) * page) in
    Spot a (cut a (Z.max z (a + n))) z z end.
Definition place l p new :=
  let hole := holder l (start p) in
  let rest := Z.max (stop p) (clean_to p) in
  merge (fold_right link (with_top (new_top p) (unlink hole l))
           [part hole (lo hole) (start p); Block (start p) (stop p) new;
            Block (stop p) rest Clean; part hole rest (hi hole)]).

(** * For compaction *)

Definition relocate l b to := place (change l b Clean) (Spot to (to + size b) to (top l)) (st b).
Definition grow l t := merge (link (Block (top l) t Clean) (with_top t l)).
Definition shrink l t :=
  let last := holder l t in merge (link (part last (lo last) t) (with_top t (unlink last l))).
Definition is_idle l p :=
  existsb (fun b => is_clean b && (lo b <=? p * page) && ((p + 1) * page <=? hi b)) (index l).
End Rules.
