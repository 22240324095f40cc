// The testbed's kernels. They are PTX, which the driver compiles, so that building needs no nvcc.
#pragma once

namespace vmmref::cuda {

// A pattern is a row of 64-bit words, each a hash of the seed and the word's index. `fill` and
// `compare` take whole words while they can, and single bytes for the tail, or for all of a range
// that starts off a word boundary. Every kernel takes an address, a size and one more number.
inline constexpr const char* kKernelsPtx = R"(
.version 6.3
.target sm_60
.address_size 64

.visible .global .align 8 .u64 wrong_bytes = 0;

.func (.reg .b64 word) pattern_word(.reg .b64 seed, .reg .b64 index)
{
  .reg .b64 high;
  mad.lo.u64 word, index, 0x9e3779b97f4a7c15, seed;
  shr.u64 high, word, 32;
  xor.b64 word, word, high;
  mul.lo.u64 word, word, 0xd6e8feb86659fd93;
  shr.u64 high, word, 32;
  xor.b64 word, word, high;
  ret;
}

.func (.reg .b64 byte) pattern_byte(.reg .b64 seed, .reg .b64 offset)
{
  .reg .b64 index, word;
  .reg .b32 shift;
  shr.u64 index, offset, 3;
  call (word), pattern_word, (seed, index);
  cvt.u32.u64 shift, offset;
  and.b32 shift, shift, 7;
  shl.b32 shift, shift, 3;
  shr.u64 word, word, shift;
  and.b64 byte, word, 0xff;
  ret;
}

.func (.reg .b64 words) whole_words(.reg .b64 address, .reg .b64 bytes)
{
  .reg .pred aligned;
  and.b64 words, address, 7;
  setp.eq.u64 aligned, words, 0;
  shr.u64 words, bytes, 3;
  selp.b64 words, words, 0, aligned;
  ret;
}

.func (.reg .b64 index) thread_index()
{
  .reg .b32 block, size, thread;
  mov.u32 block, %ctaid.x;
  mov.u32 size, %ntid.x;
  mov.u32 thread, %tid.x;
  mad.lo.u32 thread, block, size, thread;
  cvt.u64.u32 index, thread;
  ret;
}

.func (.reg .b64 count) thread_count()
{
  .reg .b32 blocks, size;
  mov.u32 blocks, %nctaid.x;
  mov.u32 size, %ntid.x;
  mul.wide.u32 count, blocks, size;
  ret;
}

.visible .entry fill(.param .u64 p_address, .param .u64 p_bytes, .param .u64 p_seed)
{
  .reg .b64 address, bytes, seed, words, first, stride, i, at, value;
  .reg .pred done;
  ld.param.u64 address, [p_address];
  ld.param.u64 bytes, [p_bytes];
  ld.param.u64 seed, [p_seed];
  call (words), whole_words, (address, bytes);
  call (first), thread_index, ();
  call (stride), thread_count, ();
  mov.u64 i, first;
NEXT_WORD:
  setp.ge.u64 done, i, words;
  @done bra TAIL;
  call (value), pattern_word, (seed, i);
  mad.lo.u64 at, i, 8, address;
  st.global.u64 [at], value;
  add.u64 i, i, stride;
  bra NEXT_WORD;
TAIL:
  mad.lo.u64 i, words, 8, first;
NEXT_BYTE:
  setp.ge.u64 done, i, bytes;
  @done ret;
  call (value), pattern_byte, (seed, i);
  add.u64 at, address, i;
  st.global.u8 [at], value;
  add.u64 i, i, stride;
  bra NEXT_BYTE;
}

// How many of the word's bytes are not zero. The sum carries into a byte's top bit if a lower
// bit is set.
.func (.reg .b64 count) nonzero_bytes(.reg .b64 word)
{
  .reg .b64 tops;
  .reg .b32 bits;
  and.b64 tops, word, 0x7f7f7f7f7f7f7f7f;
  add.u64 tops, tops, 0x7f7f7f7f7f7f7f7f;
  or.b64 tops, tops, word;
  and.b64 tops, tops, 0x8080808080808080;
  popc.b64 bits, tops;
  cvt.u64.u32 count, bits;
  ret;
}

.visible .entry compare(.param .u64 p_address, .param .u64 p_bytes, .param .u64 p_seed)
{
  .reg .b64 address, bytes, seed, words, first, stride, i, at, value, found, count, wrong;
  .reg .pred done, any;
  ld.param.u64 address, [p_address];
  ld.param.u64 bytes, [p_bytes];
  ld.param.u64 seed, [p_seed];
  call (words), whole_words, (address, bytes);
  call (first), thread_index, ();
  call (stride), thread_count, ();
  mov.u64 wrong, 0;
  mov.u64 i, first;
NEXT_WORD:
  setp.ge.u64 done, i, words;
  @done bra TAIL;
  mad.lo.u64 at, i, 8, address;
  ld.global.u64 found, [at];
  call (value), pattern_word, (seed, i);
  xor.b64 found, found, value;
  call (count), nonzero_bytes, (found);
  add.u64 wrong, wrong, count;
  add.u64 i, i, stride;
  bra NEXT_WORD;
TAIL:
  mad.lo.u64 i, words, 8, first;
NEXT_BYTE:
  setp.ge.u64 done, i, bytes;
  @done bra REPORT;
  add.u64 at, address, i;
  ld.global.u8 found, [at];
  call (value), pattern_byte, (seed, i);
  setp.ne.u64 any, found, value;
  @any add.u64 wrong, wrong, 1;
  add.u64 i, i, stride;
  bra NEXT_BYTE;
REPORT:
  setp.ne.u64 any, wrong, 0;
  @any red.global.add.u64 [wrong_bytes], wrong;
  ret;
}

// Waits, then reads the last byte and one in each MiB, so that it dies if a page has gone meanwhile.
.visible .entry use(.param .u64 p_address, .param .u64 p_bytes, .param .u64 p_time_ns)
{
  .reg .b64 address, bytes, deadline, now, stride, i, at, value;
  .reg .pred early, done;
  ld.param.u64 address, [p_address];
  ld.param.u64 bytes, [p_bytes];
  ld.param.u64 deadline, [p_time_ns];
  mov.u64 now, %globaltimer;
  add.u64 deadline, deadline, now;
WAIT:
  mov.u64 now, %globaltimer;
  setp.lt.u64 early, now, deadline;
  @early bra WAIT;
  setp.eq.u64 done, bytes, 0;
  @done ret;
  add.u64 at, address, bytes;
  ld.volatile.global.u8 value, [at+-1];
  call (i), thread_index, ();
  call (stride), thread_count, ();
  shl.b64 i, i, 20;
  shl.b64 stride, stride, 20;
NEXT_PAGE:
  setp.ge.u64 done, i, bytes;
  @done ret;
  add.u64 at, address, i;
  ld.volatile.global.u8 value, [at];
  add.u64 i, i, stride;
  bra NEXT_PAGE;
}
)";

}  // namespace vmmref::cuda
