import importlib.util
import pickle
import pickletools
import unittest
from pathlib import Path

from command import PROGRAMS, CommandTest

# What the unpickler of PyTorch's MemoryViz.js reads, of the opcodes that write plain data.
VIEWER_OPCODES = {
    *("PROTO", "STOP", "MARK", "EMPTY_DICT", "EMPTY_LIST", "APPEND", "APPENDS", "SETITEMS"),
    *("BININT", "BININT1", "BININT2", "LONG1", "BINUNICODE", "NEWTRUE", "NEWFALSE"),
    *("BINPUT", "BINGET"),
}
MIB = 1 << 20
TORCH = importlib.util.find_spec("torch")
BODY = """capacity 8MiB
alloc a 3MiB movable
alloc b 1000 movable stream=1
alloc c 3MiB movable
free a
alloc d 4MiB
probe 5MiB
"""


def live_blocks(snapshot, device=0):
    return {
        block["address"]: block["requested_size"]
        for segment in snapshot["segments"]
        for block in segment["blocks"]
        if segment["device"] == device and block["state"] == "active_allocated"
    }


def pages(address, size):
    return set(range(address // MIB, (address + size - 1) // MIB + 1))


class Export(CommandTest):
    def export(self, program):
        self.vmmref("replay", program, "--export-snapshot", "out.pickle")
        data = (self.folder / "out.pickle").read_bytes()
        self.assertLessEqual({op.name for op, _, _ in pickletools.genops(data)}, VIEWER_OPCODES)
        return pickle.loads(data)

    def test_it_holds_the_last_state_and_the_oom_and_is_read_back(self):
        snapshot = self.export(self.program(BODY))
        self.assertEqual(sorted(live_blocks(snapshot).values()), [1000, 3 * MIB, 4 * MIB])
        self.assertEqual([each["total_size"] for each in snapshot["segments"]], [8 * MIB])
        last = snapshot["device_traces"][0][-1]
        self.assertEqual((last["action"], last["size"], last["device_free"]), ("oom", 5 * MIB, 0))
        again = self.json("replay", "out.pickle", "--capacity", "10MiB")
        self.assertEqual((again["peak_requested_bytes"], again["ooms"]), (7 * MIB + 1000, 1))

    def test_every_block_is_in_a_segment_after_each_event_as_the_viewer_needs(self):
        for name in (
            "compaction-on-a-full-device-with-a-hole",
            "remap-fails-and-so-does-rollback",
            "small-pool-takes-idle-pages",
            "unmap-fails-once",
        ):
            snapshot = self.export(PROGRAMS / f"{name}.vmm")
            live, mapped = {}, set()
            for event in snapshot["device_traces"][0]:
                action, address, size = event["action"], event.get("addr"), event["size"]
                if action == "alloc":
                    live[address] = size
                elif action == "free_completed":
                    del live[address]
                elif action == "segment_map":
                    self.assertFalse(mapped & pages(address, size), name)
                    mapped |= pages(address, size)
                elif action == "segment_unmap":
                    self.assertLessEqual(pages(address, size), mapped, name)
                    mapped -= pages(address, size)
                for block in live.items():
                    self.assertLessEqual(pages(*block), mapped, name)
            self.assertEqual(live, live_blocks(snapshot), name)
            ends = [pages(each["address"], each["total_size"]) for each in snapshot["segments"]]
            self.assertEqual(mapped, set().union(*ends), name)

    @unittest.skipUnless(TORCH, "PyTorch is not installed")
    def test_the_python_half_of_pytorchs_viewer_reads_it(self):
        path = Path(TORCH.origin).parent / "cuda" / "_memory_viz.py"
        spec = importlib.util.spec_from_file_location("memory_viz", path)
        viewer = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(viewer)
        snapshot = self.export(self.program(BODY))
        self.assertIn("total_reserved: 8.0MiB\ntotal_allocated: 7.0MiB", viewer.segsum(snapshot))
        self.assertIn("raise OutOfMemoryError # 5.0MiB requested", viewer.trace(snapshot))
        self.assertIn("Allocator State History", viewer.segment_plot(snapshot))
        system = self.export(
            self.program("config system_path:True\nalloc a 3MiB\nalloc b 1\nfree b")
        )
        self.assertIn("segments: 1\ntotal_reserved: 3.0MiB", viewer.segsum(system))
        self.assertIn("cudaFree", viewer.trace(system))

    def test_it_is_refused_for_another_subject_and_on_standard_output(self):
        program = self.program(BODY)
        error = self.refused("replay", program, "--subject", "rmm", "--export-snapshot", "out")
        self.assertIn("only for the reference", error)
        self.assertIn("needs a file", self.refused("replay", program, "--export-snapshot", "-"))
