"""Made-up jobs, recorded in each of PyTorch's forms, and the messages of several programs."""

import base64
import pickle

from snapshots import BASE, MIB

GIB = 1 << 30
TORCH = "/env/site-packages/torch/nn/modules/module.py:1 _call_impl"


def frames(*places):
    """Each is as in 'train.py:7 step', innermost first."""
    parts = (place.replace(" ", ":").rsplit(":", 2) for place in places)
    return [{"filename": file, "line": int(line), "name": name} for file, line, name in parts]


class Job:
    """Sizes are in MiB. The caller says where each block goes, so no allocator is modelled."""

    def __init__(self, **settings):
        self.settings, self.segments, self.events, self.clock = settings, [], {}, 0
        self.device, self.end = 0, BASE

    def note(self, action, size, **fields):
        self.clock += 1
        event = {"action": action, "size": int(size * MIB), "stream": 0, "time_us": self.clock}
        self.events.setdefault(self.device, []).append(event | fields)

    def segment(self, size, stream=0, pool=0):
        segment = {"address": self.end, "total_size": size * MIB, "device": self.device}
        segment |= {"stream": stream, "segment_pool_id": (0, pool), "blocks": []}
        self.note("segment_alloc", size, addr=self.end, stream=stream)
        self.segments.append(segment)
        self.end += size * MIB
        return segment

    def alloc(self, size, *stack, within=None, held=None):
        """After the last live block of its segment, which is a new one unless it is given."""
        segment = within or self.segment(held or size)
        address = segment["address"] + sum(block["size"] for block in segment["blocks"])
        block = {"address": address, "size": (held or size) * MIB, "requested_size": size * MIB}
        block |= {"state": "active_allocated", "frames": frames(*stack)}
        segment["blocks"].append(block)
        self.note("alloc", size, addr=address, stream=segment["stream"], frames=block["frames"])
        return segment

    def free(self, segment):
        """Its last block."""
        block = segment["blocks"].pop()
        self.note("free_completed", block["requested_size"] / MIB, addr=block["address"])
        return segment

    def release(self, segment):
        """Frees its only block, and gives it back."""
        self.segments.remove(self.free(segment))
        self.note("segment_free", segment["total_size"] / MIB, addr=segment["address"])

    def pinned(self, size, **where):
        """A segment that is free but for its first 16 MiB."""
        segment = self.free(self.alloc(size, "job.py:1 f", within=self.segment(size, **where)))
        return self.alloc(16, "job.py:2 f", within=segment)

    def oom(self, size, free, *stack, **fields):
        self.note("oom", size, device_free=free * MIB, frames=frames(*stack), **fields)
        return self

    def go_on(self):
        segment = self.segment(20)
        for _ in range(5):
            self.free(self.alloc(20, within=segment))
        self.segments.remove(segment)
        self.note("segment_free", 20, addr=segment["address"])
        return self

    def snapshot(self):
        traces = [self.events.get(device, []) for device in range(1 + max(self.events))]
        return {
            "segments": self.segments,
            "device_traces": traces,
            "allocator_settings": self.settings,
        }

    def plot(self):
        data = pickle.dumps(self.snapshot())
        encoded = base64.b64encode(data + b"\0" * (-len(data) % 3)).decode()
        files = f'[{{"name": "snapshot.pickle", "base64": "{encoded}"}}]'
        return f'<html><body><script type="module">\nconst local_files = {files}\n</script></body>'

    def profile(self):
        events, live, reserved = [], 0, 0
        for event in self.events[0]:
            sign = {"alloc": 1, "free_completed": -1}.get(event["action"], 0)
            live += sign * event["size"]
            reserved += event["size"] * (event["action"] == "segment_alloc")
            figures = {"Total Allocated": live, "Total Reserved": reserved, "Device Type": 1}
            figures |= {
                "Device Id": 0,
                "Bytes": (sign or 1) * event["size"],
                "Addr": event.get("addr"),
            }
            if sign or event["action"] == "oom":
                name = "[memory]" if sign else "[OutOfMemory]"
                events.append({"name": name, "ts": event["time_us"], "args": figures})
        return {"traceEvents": events}


def fragmented():
    job = Job()
    job.pinned(5000)
    return job.oom(6000, 3192, "job.py:3 f")


def message(asked="6.00 GiB", free="4.00 GiB", live="35.00 GiB", cached="100.00 MiB", **more):
    """As PyTorch has worded it since 2.1."""
    more = {"kind": "CUDA", "gpu": 0, "total": "40.00 GiB", "between": "", "pools": ""} | more
    return (
        f"torch.OutOfMemoryError: {more['kind']} out of memory. Tried to allocate {asked}. "
        f"GPU {more['gpu']} has a total capacity of {more['total']}"
        + (f" of which {free} is free. " if free else ". ")
        + f"{more['between']}Of the allocated memory {live} is allocated by PyTorch, "
        f"{more['pools']}and {cached} is reserved by PyTorch but unallocated. "
        "Try expandable_segments:True.\n"
    )


def old_message(last, kind="CUDA"):
    return (
        f"RuntimeError: {kind} out of memory. Tried to allocate 900.00 MiB (GPU 2; 16.00 GiB total "
        f"capacity; 13.00 GiB already allocated; 300.00 MiB free; {last})\n"
    )


def bfc_dump(asked, chunks):
    """A negative chunk is free."""
    lines = [f"Allocator (GPU_1_bfc) ran out of memory trying to allocate {asked / 1024:.2f}GiB "]
    lines[0] += f"(rounded to {asked * MIB})requested by op"
    lines += [
        f"{'InUse' if size > 0 else 'Free '} at 7f00 of size {abs(size) * MIB} next 1"
        for size in chunks
    ]
    text = "".join(f"2026-01-01 10:00:00.1: I bfc_allocator.cc:9] {line}\n" for line in lines)
    in_use = sum(size for size in chunks if size > 0)
    return text + f"Limit:  {sum(map(abs, chunks)) * MIB}\nInUse:  {in_use * MIB}\nMaxInUse: 5\n"


PADDLE = (
    "Out of memory error on GPU 1. Cannot allocate 1.500000GB memory on GPU 1, 15.000000GB memory "
    "has been allocated and available memory is only 256.000000MB.\n"
)
JAX = (
    "RESOURCE_EXHAUSTED: Failed to allocate request for 3.00GiB (3221225472B) on device ordinal 2\n"
)
RMM = "[ 77][09:00:00:000005][error ] [A][Stream 0x2][Upstream 4294967296B]"
RMM += "[FAILURE maximum pool size exceeded]\n"
