(* Reads what transcribe.cpp writes, makes each call on the model, and compares the two states.
   Exit status: 0 all agree, 1 they differ, 2 the transcript is cut short. *)
open Model

(* Sizes have all 64 bits, and names may be negative. *)
let rec positive n =
  if n = 1L then XH
  else
    let half = positive (Int64.shift_right_logical n 1) in
    if Int64.logand n 1L = 1L then XI half else XO half

let number text =
  match Int64.of_string (if text.[0] = '-' then text else "0u" ^ text) with
  | 0L -> Z0
  | n -> if text.[0] = '-' then Zneg (positive (Int64.neg n)) else Zpos (positive n)

let rec bits = function XH -> 1 | XO p -> 2 * bits p | XI p -> (2 * bits p) + 1
let int = function Z0 -> 0 | Zpos p -> bits p | Zneg p -> -bits p
let words text = Stdlib.List.filter (( <> ) "") (String.split_on_char ' ' text)
let each f list = Stdlib.List.map f list
let spaced f list = String.concat "" (each (fun item -> " " ^ f item) list)
let figures list = String.concat ":" (each (fun n -> string_of_int (int n)) list)

let pairs first text =
  each (fun word -> Scanf.sscanf word "%s@:%s" (fun a b -> (first a, number b))) (words text)

let read_settings text =
  match each number (words text) with
  | [ page; alignment; min_split; padding; room; limit; device_bytes; remaps; compacts ] ->
      let remaps = remaps <> Z0 and compacts = compacts <> Z0 in
      { page; alignment; min_split; padding; room; limit; device_bytes; remaps; compacts }
  | _ -> failwith ("not settings: " ^ text)

let read_operation text =
  let verb, arguments = Stdlib.List.(hd (words text), each number (tl (words text))) in
  match (verb, arguments) with
  | "allocate", [ name; bytes; stream; movable ] -> Allocate (name, bytes, stream, movable <> Z0)
  | "free", [ name ] -> Free name
  | "use", [ name; stream ] -> Use (name, stream)
  | "pin", [ name; change ] -> Pin (name, change)
  | "retire", [ stream ] -> Retire stream
  | "compact", [] -> Compact
  | "trim", [] -> Trim
  | "reset-peaks", [] -> ResetPeaks
  | _ -> failwith ("not an operation: " ^ text)

let read_event text =
  let answer = function "yes" -> Yes | "no-memory" -> NoMemory | _ -> OtherError in
  match String.split_on_char '|' text with
  | [ op; allowed; answers; fired ] ->
      { op = read_operation op; pages_allowed = number (String.trim allowed);
        answers = pairs answer answers; fired = pairs number fired }
  | _ -> failwith ("not a call: " ^ text)

let show_result = function
  | Ok -> "ok"
  | Invalid -> "invalid"
  | DriverError -> "error"
  | OutOfMemory r ->
      (match r.why with
      | DeviceFull -> "device-full:" | Fragmentation -> "fragmentation:"
      | Limit -> "limit:" | AddressSpace -> "address-space:")
      ^ figures [ r.allocated_bytes; r.pinned_bytes; r.reserved_bytes; r.total_free_bytes;
                  r.max_free_bytes; r.backed_free_bytes ]

let show_call = function
  | Reserve -> "reserve" | Unreserve -> "unreserve" | Create -> "create" | Release -> "release"
  | SetAccess -> "set-access" | WaitForStream -> "wait" | WaitForDevice -> "wait-for-device"
  | MemAlloc bytes -> "allocate:" ^ figures [ bytes ]
  | MemFree -> "free"
  | Map p -> "map:" ^ figures [ p ]
  | Unmap p -> "unmap:" ^ figures [ p ]
  | Copy (from, to_, bytes) -> "copy:" ^ figures [ from; to_; bytes ]

let show_block b =
  figures [ b.lo; b.hi ]
  ^ match b.st with
    | Live o -> ":live:" ^ figures (o.name :: o.asked :: o.pins :: o.stream :: o.others)
    | Clean -> ":clean"
    | Pending (s, ticket, _) -> ":pending:" ^ figures [ ticket; s ]
    | Held (s, others, ticket) -> ":held:" ^ figures (ticket :: s :: others)

let show_entry b =
  figures [ b.lo; b.hi ]
  ^ match b.st with
    | Live _ -> ":live" | Clean -> ":clean" | Held _ -> ":held"
    | Pending (s, _, _) -> ":pending:" ^ figures [ s ]

(* Both are in the order of transcribe.cpp. *)
let show_ends result env stats reserved =
  [ "result " ^ show_result result;
    "calls" ^ spaced show_call (Stdlib.List.rev env.calls);
    "statistics"
    ^ spaced (fun g -> figures [ g.now; g.peak ]) [ stats.requested; stats.allocated; reserved ] ]

let show_heap h =
  let sorted key = Stdlib.List.sort (fun a b -> Int.compare (int (key a)) (int (key b))) in
  let pages list = spaced (fun p -> figures [ p ]) (sorted Fun.id list) in
  [ "end " ^ figures [ h.lay.top ];
    "blocks" ^ spaced show_block h.lay.blocks;
    "islands" ^ spaced (fun i -> figures [ i.lo; i.hi ]) (all_islands h.lay);
    "index" ^ spaced show_entry (sorted (fun b -> b.lo) h.lay.index);
    "backed" ^ pages h.bak.backed;
    "stale" ^ pages h.bak.stale;
    "spares " ^ figures [ h.bak.spares ] ]

(* What the calls came to, so that an agreement on nothing much would show. *)
let tally = Hashtbl.create 8

let count what holds =
  let before = Option.value (Hashtbl.find_opt tally what) ~default:0 in
  Hashtbl.replace tally what (before + Bool.to_int holds)

let count_heap before after =
  let has_moved b = Stdlib.List.exists (fun c -> c.st = b.st && c.lo <> b.lo) before.lay.blocks in
  let copies = Stdlib.List.exists (function Copy _ -> true | _ -> false) after.bak.env.calls in
  let moves = Stdlib.List.exists (fun b -> is_movable b && has_moved b) after.lay.blocks in
  count "copied a block" copies;
  count "moved a block with its pages" (moves && not copies);
  count "left an island" (all_islands after.lay <> [])

(* The model of one program: it makes a call, and gives the result and the state as text. *)
let in_pool settings =
  let heap = ref fresh in
  fun event ->
    let result, h = step settings !heap event in
    count_heap !heap h;
    heap := h;
    (result, show_ends result h.bak.env h.sta h.bak.reserved @ show_heap h)

let on_system_path settings =
  let state = ref fresh_system in
  fun event ->
    let result, p = step_system settings !state event in
    count "were on the system path" true;
    state := p;
    (result, show_ends result p.own_env p.own_stats p.own_reserved)

let differ program call ours theirs =
  print_string (Buffer.contents program);
  Printf.printf "# The model and the C++ differ after this call: %s\n" call;
  let unlike a b = Stdlib.List.filter (fun part -> not (Stdlib.List.mem part b)) a in
  Stdlib.List.iter (Printf.printf "# model: %s\n") (unlike ours theirs);
  Stdlib.List.iter (Printf.printf "# C++:   %s\n") (unlike theirs ours);
  exit 1

let () =
  let program = Buffer.create 4096 in
  let rec go model =
    let line = read_line () in
    let rest = String.sub line 1 (String.length line - 1) in
    match line.[0] with
    | 'p' -> Buffer.clear program; go (in_pool (read_settings rest))
    | 's' -> Buffer.clear program; go (on_system_path (read_settings rest))
    | '#' -> Buffer.add_string program (rest ^ "\n"); go model
    | '>' ->
        let theirs = String.split_on_char '|' (read_line ()) in
        let result, ours = model (read_event rest) in
        if ours <> theirs then differ program rest ours theirs;
        count "calls in all" true;
        count "ran out of memory" (match result with OutOfMemory _ -> true | _ -> false);
        count "ended in a driver error" (result = DriverError);
        go model
    | '.' -> ()
    | _ -> failwith ("not a transcript: " ^ line)
  in
  (try go (fun _ -> failwith "a call comes before the settings")
   with End_of_file -> prerr_endline "The transcript is cut short."; exit 2);
  print_endline "The model and the C++ agree.";
  Hashtbl.to_seq tally |> Stdlib.List.of_seq |> Stdlib.List.sort (fun (_, a) (_, b) -> b - a)
  |> Stdlib.List.iter (fun (what, n) -> Printf.printf "%10d %s\n" n what)
