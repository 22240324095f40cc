"""Tests that `run --driver cuda` reports what the stand-ins do, whichever driver is behind it."""

import json
import sys

# Each argument is a step. It finds the driver's functions as NVIDIA's runtime does.
STEPS = """
import sys
from ctypes import *
driver = CDLL("libcuda.so.1")
def call(name, *arguments):
    function = c_void_p()
    driver.cuGetProcAddress_v2(name.encode(), byref(function), 12000, c_uint64(0), None)
    words = [c_uint64(each) if isinstance(each, int) else each for each in arguments]
    print(name, CFUNCTYPE(c_int)(function.value)(*words))
context, block, other, base, handle, event = (c_uint64() for _ in range(6))
PAGE = 2 << 20
properties = (c_int * 8)(1, 0, 1, 0)
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(byref(context), 0)
driver.cuCtxSetCurrent(context)
steps = {
    "alloc": lambda: call("cuMemAlloc", byref(block), 3 * PAGE),
    "free": lambda: print(driver.cuMemFree_v2(block)),
    "async": lambda: call("cuMemAllocAsync", byref(block), PAGE, 0),
    "pitch": lambda: call("cuMemAllocPitch", byref(block), byref(other), 1000, 2048, 4),
    "event": lambda: call("cuEventCreate", byref(event), 0),
    "destroy": lambda: call("cuEventDestroy", event),
    "reserve": lambda: call("cuMemAddressReserve", byref(base), 4 * PAGE, 0, 0, 0),
    "create": lambda: call("cuMemCreate", byref(handle), PAGE, properties, 0),
    "map": lambda: call("cuMemMap", base, PAGE, 0, handle, 0),
    "retain": lambda: call("cuMemRetainAllocationHandle", byref(handle), base.value + 1),
    "release": lambda: call("cuMemRelease", handle),
    "unmap": lambda: call("cuMemUnmap", base, PAGE),
    "unreserve": lambda: call("cuMemAddressFree", base, 4 * PAGE),
    "reset": lambda: call("cuDevicePrimaryCtxReset", 0),
    "total": lambda: (call("cuMemGetInfo", byref(other), byref(base)), print(other, base)),
}
for step in sys.argv[1:]:
    steps[step]()
"""
CASES = [
    ("alloc free event destroy reserve create map release unmap unreserve", "", 0),
    ("alloc async pitch event reserve", "", 1),
    ("reserve create map release", "", 1),
    ("reserve create map retain release unmap unreserve", "", 1),
    ("alloc event async reset", "", 1),
    ("alloc free free", "", 1),
    ("alloc free alloc alloc free", "--fail cudaMalloc:2", 0),
    ("reserve create map unmap release", "--fail cuMemUnmap:1+ --fail cuEventQuery:1", 1),
    ("alloc total alloc free", "--capacity 10MiB", 0),
]


class SameLedger:
    """`gpu` is what the environment needs for --driver cuda."""

    gpu = None

    def outcome(self, driver, steps, flags, status):
        command = ("--", sys.executable, "-Sc", STEPS, *steps.split())
        arguments = ("run", "--json", "--driver", driver, *flags.split(), *command)
        out, err = self.vmmref(*arguments, status=status, env=self.gpu if driver == "cuda" else {})
        report = json.loads(out)
        self.assertEqual(report["gpu"] is None, driver == "mock")
        self.assertEqual("races" in report["judged"], driver == "mock")
        return {
            "answers": [line for line in err.splitlines() if not line.startswith("vmmref:")],
            "leaks": [{**leak, "process": 0} for leak in report["leaks"]],
            "misuse": [each["message"].split(":")[0] for each in report["misuse"]],
            **{key: report[key] for key in ("excused", "driver_calls", "faults_not_fired")},
        }

    def test_answers_and_ledgers_are_the_mocks(self):
        for case in CASES:
            with self.subTest(case):
                self.assertEqual(self.outcome("cuda", *case), self.outcome("mock", *case))

    def test_a_sweep_gives_the_same_causes(self):
        def causes(driver):
            command = ("--", sys.executable, "-Sc", STEPS, "create", "release")
            arguments = ("run", "--sweep", "--json", "--driver", driver, *command)
            out, _ = self.vmmref(*arguments, status=1, env=self.gpu if driver == "cuda" else {})
            return {each["cause"] for each in json.loads(out)["groups"] if "Mem" in each["cause"]}

        self.assertEqual(causes("cuda"), causes("mock"))
