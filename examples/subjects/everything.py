"""An allocator on virtual memory with every operation that `vmmref check` knows, but compaction.

    vmmref check python:examples/subjects/everything.py

Each block has addresses and pages of its own. A freed one waits in its pool's cache for a request
of the same size. What the driver refuses to take back is tried again at the next trim.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CDLL, byref, c_int, c_uint64
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

cuda = CDLL("libcuda.so.1")
PAGE = 2 << 20
DEFAULT = ("default", 0)
Pool = tuple[str, int]


def ok(name: str, *arguments: Any) -> bool:
    words = (c_uint64(each) if isinstance(each, int) else each for each in arguments)
    return not getattr(cuda, name)(*words)


@dataclass
class Piece:
    address: int
    size: int
    handle: int = 0
    is_mapped: bool = False


@dataclass(eq=False)
class Block:
    device: int
    pool: Pool = DEFAULT
    is_import: bool = False
    reservations: list[tuple[int, int]] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    # Those that may have work on it.
    streams: set[int] = field(default_factory=set)

    @property
    def address(self) -> int:
        return self.reservations[0][0]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)


live: dict[int, Block] = {}
cached: list[Block] = []
debts: list[Block] = []
imports: dict[int, Block] = {}
scopes: defaultdict[int, list[Pool]] = defaultdict(list)
lenders: list[Pool] = []
pool_devices: dict[Pool, int] = {}
graph_pools: dict[int, Pool] = {}
users: defaultdict[int, set[int]] = defaultdict(set)
state = SimpleNamespace(capture=None, caches=True)


@contextmanager
def current(device: int) -> Iterator[None]:
    context = c_uint64()
    cuda.cuDevicePrimaryCtxRetain(byref(context), device)
    cuda.cuCtxPushCurrent_v2(context)
    yield
    cuda.cuCtxPopCurrent_v2(None)


def reserve(block: Block, size: int, hint: int = 0) -> bool:
    base = c_uint64()
    if not ok("cuMemAddressReserve", byref(base), size, 0, hint, 0):
        return False
    block.reservations.append((base.value, size))
    return hint in (0, base.value)


def grant(piece: Piece, devices: set[int]) -> bool:
    access = (c_int * (3 * len(devices)))(*(word for each in devices for word in (1, each, 3)))
    return ok("cuMemSetAccess", piece.address, piece.size, access, len(devices))


def back(block: Block, piece: Piece) -> bool:
    if not piece.handle:
        handle = c_uint64()
        ok("cuMemCreate", byref(handle), piece.size, (c_int * 8)(1, 1, 1, block.device), 0)
        piece.handle = handle.value
    if piece.handle and not piece.is_mapped:
        piece.is_mapped = ok("cuMemMap", piece.address, piece.size, 0, piece.handle, 0)
    return piece.is_mapped and grant(piece, {block.device, *users[block.device]})


def unback(piece: Piece) -> bool:
    if piece.is_mapped and not ok("cuMemUnmap", piece.address, piece.size):
        return False
    piece.is_mapped = False
    if piece.handle and ok("cuMemRelease", piece.handle):
        piece.handle = 0
    return not piece.handle


def destroy(block: Block) -> None:
    block.pieces = [piece for piece in block.pieces if not unback(piece)]
    if not any(piece.is_mapped for piece in block.pieces):
        block.reservations = [
            each for each in block.reservations if not ok("cuMemAddressFree", *each)
        ]
    if block.pieces or block.reservations:
        debts.append(block)


def create(block: Block, size: int, hint: int = 0) -> bool:
    """In up to three pieces."""
    if reserve(block, size, hint):
        step = -(-size // (3 * PAGE)) * PAGE
        block.pieces = [
            Piece(block.address + at, min(step, size - at)) for at in range(0, size, step)
        ]
        if all(back(block, piece) for piece in block.pieces):
            return True
    destroy(block)
    return False


def settle(block: Block, spared: int | None = None) -> bool:
    """Waits for the work on it, but for that of one stream. A capture forbids waiting."""
    others = block.streams - {spared}
    if not others:
        return True
    with current(block.device):
        return not state.capture and all(ok("cuStreamSynchronize", each) for each in others)


def reuse(size: int, device: int, stream: int, pool: Pool) -> Block | None:
    for block in cached:
        if (block.size, block.device, block.pool) == (size, device, pool) and settle(block, stream):
            cached.remove(block)
            return block
    return None


def rounded(size: int) -> int:
    return min(-(-size // PAGE), 1 << 32) * PAGE


def alloc(size: int, device: int, stream: int) -> int | None:
    size, pool = rounded(size), [DEFAULT, *scopes[device]][-1]
    if state.capture and state.capture[1] == stream:
        pool = state.capture[0]
    block = reuse(size, device, stream, pool)
    if not block and not create(block := Block(device), size):
        offers = (
            reuse(size, device, stream, each) for each in lenders if pool_devices[each] == device
        )
        if not (block := None if state.capture else next(filter(None, offers), None)):
            trim(device)
            if not create(block := Block(device), size):
                return None
    assert block
    # A borrowed block goes back to its lender.
    block.pool = block.pool if block.pool in lenders else pool
    block.streams = {stream}
    live[block.address] = block
    return block.address


def free(pointer: int, size: int, device: int, stream: int) -> None:
    cached.append(live.pop(pointer))
    if not state.caches:
        trim(device)


def record_stream(pointer: int, stream: int) -> None:
    live[max(each for each in live if each <= pointer)].streams.add(stream)


def retire_stream(stream: int, device: int) -> None:
    for block in cached:
        block.streams.discard(stream)
    for block in live.values():
        if stream in block.streams:
            block.streams = block.streams - {stream} | {0}


def trim(device: int) -> None:
    """Addresses belong to no device, so it takes them all."""
    owed, debts[:] = debts[:], []
    for block in owed:
        destroy(block)
    for block in cached[:]:
        if block.pool not in graph_pools.values() and settle(block):
            cached.remove(block)
            destroy(block)


def stats(device: int) -> tuple[int, int]:
    blocks = [each for each in (*live.values(), *cached, *debts) if each.device == device]
    held = [piece for block in blocks if not block.is_import for piece in block.pieces]
    allocated = sum(block.size for block in live.values() if block.device == device)
    return allocated, sum(piece.size for piece in held if piece.handle)


def limits() -> str:
    return "no-zero-size"


def resize(pointer: int, old_size: int, size: int, device: int, stream: int) -> int | None:
    block, more = live[pointer], Block(device)
    if size <= block.size:
        return pointer
    if create(more, rounded(size) - block.size, pointer + block.size):
        block.reservations += more.reservations
        block.pieces += more.pieces
        return pointer
    if not settle(block, stream) or not (moved := alloc(size, device, stream)):
        return None
    is_copied = ok("cuMemcpyDtoDAsync_v2", moved, pointer, old_size, stream)
    free(pointer if is_copied else moved, 0, device, stream)
    return moved if is_copied else None


def pool_begin(pool: int, device: int) -> None:
    scopes[device].append(("private", pool))


def pool_end(pool: int, device: int) -> None:
    scopes[device].pop()


def pool_lend(pool: int, device: int) -> None:
    lenders.append(("private", pool))
    pool_devices["private", pool] = device


def pool_release(pool: int, device: int) -> None:
    if pool_devices.pop(("private", pool), None) is not None:
        lenders.remove(("private", pool))


def capture_shared(graph: int, earlier: int, device: int, stream: int) -> None:
    graph_pools[graph] = graph_pools.get(earlier, ("graph", graph))
    state.capture = graph_pools[graph], stream


def capture_begin(graph: int, device: int, stream: int) -> None:
    capture_shared(graph, 0, device, stream)


def capture_end(graph: int, device: int) -> None:
    state.capture = None


def graph_release(graph: int, device: int) -> None:
    del graph_pools[graph]


def pieces_on(device: int) -> list[tuple[Block, Piece]]:
    blocks = [each for each in (*live.values(), *cached) if each.device == device]
    return [(block, piece) for block in blocks for piece in block.pieces]


def sleep(device: int) -> int:
    trim(device)
    return sum(not unback(piece) for _, piece in pieces_on(device))


def wake(device: int) -> int:
    trim(device)
    missing = [piece for _, piece in pieces_on(device) if not piece.is_mapped]
    if all(back(block, piece) for block, piece in pieces_on(device)):
        return 0
    for piece in missing:
        unback(piece)
    return 1


def share_export(pointer: int, size: int, device: int) -> bytes | None:
    parts: list[tuple[int, int]] = []
    for piece in live[pointer].pieces:
        descriptor = c_int()
        if not ok("cuMemExportToShareableHandle", byref(descriptor), piece.handle, 1, 0):
            for each, _ in parts:
                os.close(each)
            return None
        parts.append((descriptor.value, piece.size))
    return json.dumps(parts).encode()


def share_import(handle: bytes, size: int, device: int) -> int | None:
    parts, block = json.loads(handle), Block(device, is_import=True)
    is_whole = reserve(block, sum(part for _, part in parts))
    for descriptor, part in parts:
        memory = c_uint64()
        if is_whole := is_whole and ok(
            "cuMemImportFromShareableHandle", byref(memory), descriptor, 1
        ):
            block.pieces.append(Piece(block.address + block.size, part, memory.value))
            is_whole = back(block, block.pieces[-1])
        os.close(descriptor)
    if not is_whole:
        destroy(block)
        return None
    imports[block.address] = block
    return block.address


def share_close(imported: int, size: int, device: int) -> None:
    destroy(imports.pop(imported))


def enable_peer(device: int, peer: int) -> None:
    if not all(grant(piece, {device}) for _, piece in pieces_on(peer)):
        raise RuntimeError("cannot give the peer access")
    users[peer].add(device)


def settings() -> str:
    return "cache:on cache:off"


def configure(text: str) -> int:
    key, _, value = text.partition(":")
    if key != "cache" or value not in ("on", "off"):
        return 1
    state.caches = value == "on"
    return 0
