"""Snapshots for the tests: real ones cut short, and made-up ones."""

import gzip
import pickle

from command import TRACES

MIB = 1 << 20
BASE = 1 << 40


def real(name, last_events=None):
    snapshot = pickle.loads(gzip.decompress((TRACES / f"{name}.pickle.gz").read_bytes()))
    if last_events:
        snapshot["device_traces"][0] = snapshot["device_traces"][0][-last_events:]
    return snapshot


def snapshot(sizes, request, filename="train.py"):
    """One segment on a full device, and an OOM. A negative size is a hole."""
    blocks, address = [], BASE
    for size in sizes:
        block = {"address": address, "size": abs(size), "state": "inactive"}
        if size > 0:
            frames = [{"filename": filename, "line": 7, "name": "step"}]
            block |= {"state": "active_allocated", "requested_size": size, "frames": frames}
        blocks.append(block)
        address += abs(size)
    segment = {"address": BASE, "total_size": address - BASE, "stream": 0, "blocks": blocks}
    oom = {"action": "oom", "size": request, "stream": 0, "device_free": 0}
    return {"segments": [segment | {"segment_type": "large"}], "device_traces": [[oom]]}
