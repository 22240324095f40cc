import gzip
import pickle

from command import PROGRAMS, TRACES, CommandTest

# PyTorch's own figures for the runs that were recorded.
PEAKS = {
    "gpt2_train.native": 25310849392,
    "gpt2_full.native": 7125441720,
    "resnet_two_streams.native": 7526357008,
    "cuda_graph.expandable": 472956944,
    "with_stacks.native": 1879905544,
}


class Traces(CommandTest):
    def test_the_peak_of_requested_bytes_is_pytorchs(self):
        for name, peak in PEAKS.items():
            result = self.json("replay", TRACES / f"{name}.pickle.gz")
            self.assertEqual((result["peak_requested_bytes"], result["violations"]), (peak, []))

    def test_half_a_percent_of_slack_is_enough_without_moving_anything(self):
        for name in ("gpt2_train.native", "resnet_two_streams.native"):
            capacity = int(PEAKS[name] * 1.005)
            result = self.json("replay", TRACES / f"{name}.pickle.gz", "--capacity", capacity)
            self.assertEqual((result["ooms"], result["moved_bytes"]), (0, 0))
            self.assertLessEqual(result["peak_reserved_bytes"], capacity)

    def test_an_honest_oom_is_not_a_failure(self):
        result = self.json("replay", TRACES / "with_stacks.native.pickle.gz", "--capacity", "1GiB")
        self.assertGreater(result["ooms"], 0)
        self.assertEqual(result["violations"], [])

    def test_a_late_start_is_told(self):
        result = self.json("replay", TRACES / "late_start.native.pickle.gz")
        self.assertGreater(result["peak_requested_bytes"], 2459816076)
        self.assertEqual(len(result["warnings"]), 1)

    def test_the_format_is_told_by_content_also_on_standard_input(self):
        plain = gzip.decompress((TRACES / "cuda_graph.expandable.pickle.gz").read_bytes())
        self.assertEqual(self.json("replay", "-", stdin=plain)["format"], "PyTorch snapshot")
        zipped = gzip.compress((PROGRAMS / "dry-run.vmm").read_bytes())
        self.assertEqual(self.json("replay", "-", stdin=zipped)["format"], "program")

    def test_a_pickle_that_names_a_global_is_refused(self):
        self.assertIn("builtins.print", self.refused("replay", "-", stdin=pickle.dumps([print])))


class Programs(CommandTest):
    def test_flags_override_the_program_which_overrides_the_environment(self):
        path = self.program("capacity 1MiB\nconfig alignment:512,segment_size_mb:4\nalloc a 1")
        env = {"VMMREF_ALLOC_CONF": "alignment:1024,growth_padding:8MiB"}
        result = self.json(
            "replay", path, "--capacity", "1 GiB", "--config", "segment_size_mb:8", env=env
        )
        self.assertEqual(result["peak_allocated_bytes"], 512)
        self.assertEqual(result["peak_reserved_bytes"], 16 << 20)

    def test_an_unmet_expectation_gives_status_1_and_its_line(self):
        out, _ = self.vmmref("replay", self.program("alloc a 1\nexpect oom"), status=1)
        self.assertIn("UNMET at line 3 (expect oom)", out)

    def test_the_usage_line_stays_out_of_the_json(self):
        path = self.program("config usage_log:True\nalloc a 1MiB")
        line = "[Memory Usage (MB)] gpu 0 : Reserved = 2, Allocated = 1\n"
        self.assertTrue(self.vmmref("replay", path)[0].endswith(line))
        self.assertEqual(self.vmmref("replay", path, "--json")[1], line)

    def test_bad_usage_gives_status_2_and_the_cause(self):
        path = self.program("alloc a 1")
        self.assertIn("No such file", self.refused("replay", "absent"))
        self.assertIn("'12GiBs' is not a size", self.refused("replay", path, "--capacity=12GiBs"))
        self.assertIn("unknown setting 'x'", self.refused("replay", path, "--config", "x:1"))
        self.assertIn("--driver", self.refused("replay", path, "--driver", "hip"))
        self.assertIn("--device", self.refused("replay", path, "--device", "1"))
        self.assertIn("line 2", self.refused("replay", self.program("free a")))
        self.assertIn("replay", self.refused())

    def test_without_a_gpu_the_cuda_driver_says_so(self):
        env = {"CUDA_VISIBLE_DEVICES": ""}
        message = self.refused("replay", self.program(""), "--driver=cuda", env=env)
        self.assertRegex(message, "no NVIDIA driver|no usable GPU")
