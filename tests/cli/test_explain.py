import pickle

from command import CommandTest
from snapshots import MIB, real, snapshot


class Explain(CommandTest):
    def saved(self, data):
        path = self.folder / "job.pickle"
        path.write_bytes(pickle.dumps(data))
        return path

    def explain(self, data, *flags):
        return self.json("explain", self.saved(data), "--no-torch", *flags)

    def test_a_real_oom_is_judged_at_its_moment_however_late_the_history_starts(self):
        for events in (100, 1000):
            result = self.explain(real("gpt2_full.native", events))
            spare = result["capacity_bytes"] - result["live_bytes"]
            spare -= result["request"]["request_bytes"]
            self.assertEqual((result["verdict"], round(spare / MIB)), ("fragmentation", 865))
            # The file ends with a larger free block, which the unwinding left.
            self.assertLess(result["largest_free_bytes"], 1164 * MIB)

    def test_the_verdict_turns_at_the_very_byte(self):
        blocks = [10 * MIB, -15 * MIB, 10 * MIB, -15 * MIB]
        self.assertEqual(self.explain(snapshot(blocks, 30 * MIB))["verdict"], "fragmentation")
        self.assertEqual(self.explain(snapshot(blocks, 30 * MIB + 1))["verdict"], "capacity")

    def test_room_for_the_segment_means_a_limit_that_was_not_recorded(self):
        def verdict(request, free, *flags):
            data = snapshot([20 * MIB], request)
            data["device_traces"][0][0]["device_free"] = free
            return self.explain(data, *flags)["verdict"]

        for request, segment in ((1, 2), (2 * MIB, 20), (31 * MIB, 32)):
            self.assertEqual(verdict(request, (segment + 2) * MIB), "fragmentation")
            self.assertEqual(verdict(request, (segment + 2) * MIB + 1), "unknown")
        self.assertEqual(verdict(2 * MIB, 900 * MIB, "--capacity", "21 mb"), "capacity")

    def test_of_several_ooms_the_last_is_explained(self):
        data = snapshot([20 * MIB, -20 * MIB], 21 * MIB)
        data["device_traces"][0].insert(0, {"action": "oom", "size": 99 * MIB, "device_free": 0})
        result = self.explain(data)
        self.assertEqual(result["request"]["request_bytes"], 21 * MIB)
        self.assertEqual([oom["request_bytes"] for oom in result["other_ooms"]], [99 * MIB])
        # The first was caught, so no device need serve it.
        self.assertEqual(result["min_capacity_bytes"], 42 * MIB)

    def test_a_request_is_judged_against_the_final_state(self):
        data = snapshot([10 * MIB, -15 * MIB, 10 * MIB, -15 * MIB], 0)
        data["device_traces"] = [[]]
        self.assertIn("--request", self.vmmref("explain", self.saved(data), "--no-torch")[0])
        for flags, verdict in (
            ("", "no-oom"),
            ("--request 15MiB", "no-oom"),
            ("--request 16MiB", "fragmentation"),
            ("--request 31MiB", "unknown"),
            ("--request 31MiB --capacity 50MiB", "capacity"),
            ("--request 31MiB --capacity 80MiB", "fragmentation"),
            ("--request 31MiB --capacity 82MiB", "no-oom"),
        ):
            self.assertEqual(self.explain(data, *flags.split())["verdict"], verdict, flags)

    def test_small_blocks_are_blamed_by_the_users_own_line_and_it_stays_text(self):
        data = snapshot([-40 * MIB, 2 * MIB, -10 * MIB, 60 * MIB], 45 * MIB, "\x1b[2Jtrain.py")
        data["segments"][0]["blocks"][1]["frames"][:0] = [
            {"filename": "??", "line": 0, "name": "c10::cuda::malloc"},
            {"filename": "/env/site-packages/torch/nn/linear.py", "line": 1, "name": "forward"},
            {"filename": "/env/site-packages/other/model.py", "line": 2, "name": "forward"},
        ]
        result = self.explain(data)
        label = "\x1b[2Jtrain.py:7 (step)"
        pinning = {"label": label, "blocks": 1, "bytes": 2 * MIB, "pinned_bytes": 45 * MIB}
        self.assertEqual(result["pinning"], [pinning])
        self.assertEqual(result["largest"][0]["bytes"], 62 * MIB)
        out, _ = self.vmmref("explain", self.saved(data), "--no-torch")
        self.assertTrue(out.startswith("Verdict: fragmentation."))
        self.assertIn("\\x1b[2Jtrain.py:7", out)
        self.assertIn("after it died", out)

    def test_the_smallest_device_serves_all_and_a_page_less_does_not(self):
        lines = [
            f"alloc b{i} {1 + i * 7919 % 9000}KiB stream={i % 3}\n"
            + (f"free b{i - 5}\n" if i >= 5 and i % 7 else "")
            for i in range(60)
        ]
        for body in ("".join(lines), "".join(lines).replace("stream=", "#")):
            program = self.program(body)
            least = self.json("explain", program, "--no-torch")["min_capacity_bytes"]
            self.assertEqual(self.json("replay", program, "--capacity", least)["ooms"], 0)
            self.assertGreater(self.json("replay", program, "--capacity", least - 1)["ooms"], 0)

    def test_a_log_without_segments_needs_a_capacity(self):
        log = b"Thread,Time,Action,Pointer,Size,Stream\n1,0,allocate,0x100,4096,0\n"
        log += b"1,1,allocate failure,(nil),4096,0\n"
        for flags, verdict in (((), "unknown"), (("--capacity", 8191), "capacity")):
            result = self.json("explain", "-", "--no-torch", *flags, stdin=log)
            self.assertEqual((result["verdict"], result["reserved_bytes"]), (verdict, None))

    def test_a_program_has_its_own_capacity(self):
        program = self.program("capacity 8MiB\noccupy 2MiB\nalloc a 4MiB\nalloc b 3MiB")
        result = self.json("explain", program, "--no-torch")
        self.assertEqual((result["verdict"], result["capacity_bytes"]), ("capacity", 6 * MIB))

    def test_a_programs_limit_and_busiest_device_count(self):
        program = self.program("config limit:256MiB\nalloc a 200MiB\nalloc b 200MiB")
        self.assertEqual(self.json("explain", program, "--no-torch")["verdict"], "capacity")
        result = self.json("explain", self.program("alloc a 6MiB device=1"), "--no-torch")
        self.assertEqual((result["device"], result["live_bytes"]), (1, 6 * MIB))

    def test_a_block_that_is_kept_for_another_stream_is_named_as_the_cause(self):
        data = snapshot([2 * MIB, -60 * MIB], 30 * MIB)
        data["segments"][0]["stream"] = 0x7000
        self.assertIn("another stream", " ".join(self.explain(data)["reasons"]))

    def test_a_request_is_judged_on_the_capacity_of_the_files_own_oom(self):
        data = snapshot([20 * MIB], 99 * MIB)
        data["device_traces"][0][0]["device_free"] = 40 * MIB
        self.assertEqual(self.explain(data, "--request", "40MiB")["verdict"], "no-oom")
        self.assertEqual(self.explain(data, "--request", "41MiB")["verdict"], "capacity")

    def test_bad_arguments_are_refused(self):
        path = self.saved(snapshot([2 * MIB], MIB))
        self.assertIn("--request", self.refused("explain", path, "--request", "lots"))
        self.assertIn("not a folder", self.refused("explain", path, "--html", "no/page.html"))
        self.assertIn("would be lost", self.refused("explain", path, "--html", "./job.pickle"))
        self.assertIn("would be lost", self.refused("shrink", path, "-o", path))
