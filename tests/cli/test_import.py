import gzip
import json
import math
import pickle

from command import ROOT, TRACES, CommandTest

MIB = 1 << 20
BASE = 0x7F0000000000
CORPUS = ROOT / "fuzz" / "corpus"
FRAMES = [{"filename": "train.py", "line": 7, "name": "step"}]


def event(action, offset, size, **more):
    return {"action": action, "addr": BASE + offset, "size": size, "stream": 0, **more}


def segment(offset, blocks, **more):
    return {
        "device": 0,
        "address": BASE + offset,
        "total_size": sum(block["size"] for block in blocks),
        "stream": 0,
        "segment_type": "large",
        "blocks": blocks,
        **more,
    }


def job(**more):
    """Peaks at 5 MiB + 100 bytes, and leaves 2 MiB + 100 live."""
    return [
        event("segment_alloc", 0, 20 * MIB, **more),
        event("alloc", 0, 2 * MIB + 100, **more),
        event("alloc", 2 * MIB + 512, 3 * MIB, **more),
        event("free_requested", 2 * MIB + 512, 3 * MIB, **more),
        event("free_completed", 2 * MIB + 512, 3 * MIB, **more),
    ]


def job_segment(live=None, **more):
    live = live or {"requested_size": 2 * MIB + 100, "address": BASE, "frames": FRAMES}
    blocks = [
        {"size": 2 * MIB + 512, "state": "active_allocated", **live},
        {"size": 18 * MIB - 512, "state": "inactive"},
    ]
    return segment(0, blocks, **more)


JOB_PEAK = 5 * MIB + 100


class ImportTest(CommandTest):
    def figures(self, data, *flags):
        report = self.json("replay", "-", *flags, stdin=data)
        self.assertEqual(report["violations"], [])
        return report["format"], report["peak_requested_bytes"], report["ooms"]

    def assert_snapshot(self, snapshot, peak, *flags, ooms=0):
        for data in pickle.dumps(snapshot), json.dumps(snapshot).encode():
            self.assertEqual(self.figures(data, *flags), ("PyTorch snapshot", peak, ooms))

    def notes(self, snapshot):
        return self.vmmref("replay", "-", stdin=pickle.dumps(snapshot))[1]


class Versions(ImportTest):
    def test_2_0_has_history_in_place_of_addresses_and_frames(self):
        old = job_segment(
            {"history": [{"addr": BASE, "real_size": 2 * MIB + 100, "frames": FRAMES}]}
        )
        events = [*job(frames=FRAMES), event("snapshot", -BASE, 0)]
        self.assert_snapshot({"segments": [old], "device_traces": [events]}, JOB_PEAK)
        self.assert_snapshot({"segments": [old], "device_traces": [[]]}, 2 * MIB + 100)
        self.assert_snapshot([old], 2 * MIB + 100)

    def test_recent_ones_have_annotations_pools_and_settings(self):
        events = job(time_us=1, compile_context="N/A", user_metadata="", pool_id=(0, 0), frames=[])
        events.insert(2, event("annotate", 0, 0, user_metadata="weights"))
        snapshot = {
            "segments": [job_segment(segment_pool_id=(0, 0), is_expandable=False, frames=[])],
            "device_traces": [events],
            "allocator_settings": {"PYTORCH_CUDA_ALLOC_CONF": "", "max_split_size": -1},
            "external_annotations": [{"name": "step", "stage": "START", "device": 0, "time_us": 1}],
        }
        self.assert_snapshot(snapshot, JOB_PEAK)
        self.assertEqual(self.notes(snapshot), "")

    def test_torch_npu_puts_its_workspaces_before_the_history(self):
        actions = "workspace_snapshot", "segment_alloc", "alloc"
        events = [event(action, 64 * MIB, 4 * MIB) for action in actions] + job()
        block = {"size": 4 * MIB, "requested_size": 4 * MIB, "state": "active_allocated"}
        snapshot = {
            "segments": [job_segment(device=1), segment(64 * MIB, [block], device=1)],
            "device_traces": [[], events],
        }
        self.assert_snapshot(snapshot, JOB_PEAK + 4 * MIB)
        self.assertEqual(self.notes(snapshot), "")

    def test_the_device_with_the_oom_is_the_default(self):
        oom = {"action": "oom", "size": 1 << 40, "device_free": MIB, "stream": 0}
        snapshot = {"segments": [job_segment()], "device_traces": [job(), [], [oom]]}
        self.assert_snapshot(snapshot, 0, ooms=1)
        self.assert_snapshot(snapshot, JOB_PEAK, "--device", 0)

    def test_unknown_keys_and_actions_may_hold_anything(self):
        odd = {"a": [math.nan, -math.inf, 1 << 80, None, "NaN \U0001f600"]}
        events = [*job(extra=odd), {"action": "prefetch", "size": "big"}]
        snapshot = {"segments": [job_segment(extra=odd)], "device_traces": [events], "extra": odd}
        self.assert_snapshot(snapshot, JOB_PEAK)
        self.assertIn("'prefetch'", self.notes(snapshot))


class Formats(ImportTest):
    def test_a_real_snapshot_as_json_gives_the_pickles_report(self):
        data = (TRACES / "cuda_graph.expandable.pickle.gz").read_bytes()
        snapshot = pickle.loads(gzip.decompress(data))
        floats = json.loads(json.dumps(snapshot), parse_int=float)
        expected = self.vmmref("replay", "-", stdin=data)
        for text in json.dumps(snapshot), json.dumps(floats, indent=1, sort_keys=True):
            self.assertEqual(self.vmmref("replay", "-", stdin=text.encode()), expected)

    def test_every_text_format_is_told_by_content_however_it_is_encoded(self):
        samples = {
            "rmm_log/plain": ("RMM log", 9 * MIB + 3000, 1),
            "paddle_table/plain": ("Paddle table", 8 * MIB + 3000, 0),
            "json/snapshot": ("PyTorch snapshot", 5096, 1),
        }
        for name, expected in samples.items():
            text = (CORPUS / name).read_text(encoding="utf-8").replace("\n", "\r\n")
            encodings = [text.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be")]
            for data in *encodings, gzip.compress(text.encode()):
                self.assertEqual(self.figures(data), expected, name)

    def test_a_wrong_file_gets_the_list_of_formats(self):
        message = self.refused("replay", "-", stdin=b"\nname,age\x1b\nAda,36\n")
        for words in "line 2", r"'name,age\x1b'", "vmmref-program 1", "JSON", "RMM", "Paddle":
            self.assertIn(words, message)
        self.assertIn("with xz", self.refused("replay", "-", stdin=b"\xfd7zXZ\0\0"))
        self.assertIn("as CSV", self.refused("replay", "-", stdin=b"PK\3\4 xl/workbook.xml"))
        self.assertIn("'segments'", self.refused("replay", "-", stdin=b'{"events": []}'))

    def test_a_wrong_file_is_refused_by_its_start(self):
        self.assertIn("no known format", self.refused("replay", "/dev/zero"))
        unfinished = gzip.compress(bytes(4 * MIB), 1)[:-100]
        self.assertIn("no known format", self.refused("replay", "-", stdin=unfinished))

    def test_a_truncated_file_is_refused_with_its_line(self):
        for name, line in ("rmm_log/plain", 8), ("paddle_table/plain", 7), ("json/snapshot", 6):
            message = self.refused("replay", "-", stdin=(CORPUS / name).read_bytes()[:-3])
            self.assertRegex(message, f"standard input: line {line}.*truncated")

    def test_a_table_has_one_device(self):
        self.assertIn("--device", self.refused("replay", CORPUS / "rmm_log/plain", "--device", 1))
