#pragma once

#include <string_view>

namespace vmmref {

inline constexpr std::string_view kEverything = R"(vmmref-program 1
capacity 8MiB
driver unusable=3MiB addresses=1GiB descending no-vmm
limits alignment=128 lifo no-zero-size abort-on-error
config native_compact:True,limit:7MiB
alloc a 3MiB movable stream=1 device=1
probe 1000 stream=2
use a
use a stream=0 offset=77
pin a
unpin a
finish stream=1 device=1
sync stream=0
retire stream=3
trim
compact device=1
reset-peaks
dry-run
alloc b 18446744073709551615
expect oom cause=device-full max_free=1.5MiB retries=0
fail cuMemCreate 1+
fail any 300 code=CUDA_ERROR_ILLEGAL_ADDRESS
fail cuMemMap 2 code=46
heal
occupy 2MiB device=1
free a after=40ms
free b on-oom
alloc c 1MiB pool=1024
probe 1MiB device=1 pool=2
release-pool 2 device=1
trim device=1 current=0
expect ok reserved<=4MiB reserved>=2MiB remaps>=1
resize c 3MiB
capture 1 stream=2 device=1 share=3
end-capture fails
replay 1
release-graph 1
sleep device=1
wake
share c
unshare c
peer-use c stream=2 device=1
enable-peer device=1 peer=0
enter-pool 2
leave-pool device=1
lend-pool 3
settle
repeat 100 last=3
expect violation free-index
)";

}  // namespace vmmref
