// The kernel that moves a wave of tiles. It is PTX, so that building needs no nvcc.
#pragma once

#include "driver/cuda/tiles.h"

namespace vmmref::cuda {

inline constexpr unsigned kMoverThreads = 256;
static_assert(sizeof(Tile) == 32 && kTileBytes == 32768 && kWaveTiles * sizeof(Tile) == 262144);

// Each block reads one tile into shared memory, says so, waits until the tiles that it overwrites
// have said so too, and writes. Tiles are drawn in order from a counter, so a block waits only for
// blocks that are already running and do not wait before they read: there is no deadlock, however
// little of the GPU is free. The last draw of a launch returns the counter to 0.
//
// A tile goes 16 bytes at a time if its addresses and size allow, as the allocator's always do.
inline constexpr const char* kMoverPtx = R"(
.version 6.3
.target sm_60
.address_size 64

.visible .global .align 32 .b8 tiles[262144];
.global .align 4 .u32 next_tile = 0;

.visible .entry move_tiles() .reqntid 256
{
  .shared .align 16 .b8 buffer[32768];
  .shared .align 4 .u32 drawn;
  .reg .b64 table, tile, from, to, at, a<2>, b<2>, c<2>, d<2>;
  .reg .b32 thread, index, bytes, waits, waits_end, flag, i, slot, base, left;
  .reg .pred is_first, is_ragged, done, has_b, has_c, has_d, unread;

  mov.u32 thread, %tid.x;
  setp.eq.u32 is_first, thread, 0;
  mov.u32 index, %nctaid.x;
  sub.u32 index, index, 1;
  @is_first atom.global.inc.u32 index, [next_tile], index;
  @is_first st.shared.u32 [drawn], index;
  bar.sync 0;
  ld.shared.u32 index, [drawn];
  mov.u64 table, tiles;
  mad.wide.u32 tile, index, 32, table;
  ld.global.v2.u64 {from, to}, [tile];
  ld.global.v2.u32 {bytes, waits}, [tile+16];
  ld.global.u32 waits_end, [tile+24];
  mov.u32 base, buffer;
  or.b64 at, from, to;
  cvt.u32.u64 i, at;
  or.b32 i, i, bytes;
  and.b32 i, i, 15;
  setp.ne.u32 is_ragged, i, 0;
  mov.u32 i, thread;
  @is_ragged bra READ_BYTE;

  shl.b32 i, thread, 4;
READ_VECTORS:  // Four at once, to keep enough loads in flight.
  setp.ge.u32 done, i, bytes;
  @done bra ANNOUNCE;
  sub.u32 left, bytes, i;
  setp.gt.u32 has_b, left, 4096;
  setp.gt.u32 has_c, left, 8192;
  setp.gt.u32 has_d, left, 12288;
  mad.wide.u32 at, i, 1, from;
  add.u32 slot, base, i;
  ld.global.cg.v2.u64 {a0, a1}, [at];
  @has_b ld.global.cg.v2.u64 {b0, b1}, [at+4096];
  @has_c ld.global.cg.v2.u64 {c0, c1}, [at+8192];
  @has_d ld.global.cg.v2.u64 {d0, d1}, [at+12288];
  st.shared.v2.u64 [slot], {a0, a1};
  @has_b st.shared.v2.u64 [slot+4096], {b0, b1};
  @has_c st.shared.v2.u64 [slot+8192], {c0, c1};
  @has_d st.shared.v2.u64 [slot+12288], {d0, d1};
  add.u32 i, i, 16384;
  bra READ_VECTORS;
READ_BYTE:
  setp.ge.u32 done, i, bytes;
  @done bra ANNOUNCE;
  mad.wide.u32 at, i, 1, from;
  add.u32 slot, base, i;
  ld.global.u8 flag, [at];
  st.shared.u8 [slot], flag;
  add.u32 i, i, 256;
  bra READ_BYTE;

ANNOUNCE:
  bar.sync 0;
  @is_first membar.gl;
  @is_first st.volatile.global.u32 [tile+28], 1;
  add.u32 waits, waits, thread;
NEXT_WAIT:
  setp.ge.u32 done, waits, waits_end;
  @done bra WRITE;
  mad.wide.u32 at, waits, 32, table;
POLL:
  ld.volatile.global.u32 flag, [at+28];
  setp.eq.u32 unread, flag, 0;
  @unread bra POLL;
  membar.gl;
  add.u32 waits, waits, 256;
  bra NEXT_WAIT;

WRITE:
  bar.sync 0;
  mov.u32 i, thread;
  @is_ragged bra WRITE_BYTE;
  shl.b32 i, thread, 4;
WRITE_VECTOR:
  setp.ge.u32 done, i, bytes;
  @done ret;
  mad.wide.u32 at, i, 1, to;
  add.u32 slot, base, i;
  ld.shared.v2.u64 {a0, a1}, [slot];
  st.global.v2.u64 [at], {a0, a1};
  add.u32 i, i, 4096;
  bra WRITE_VECTOR;
WRITE_BYTE:
  setp.ge.u32 done, i, bytes;
  @done ret;
  mad.wide.u32 at, i, 1, to;
  add.u32 slot, base, i;
  ld.shared.u8 flag, [slot];
  st.global.u8 [at], flag;
  add.u32 i, i, 256;
  bra WRITE_BYTE;
}
)";

}  // namespace vmmref::cuda
