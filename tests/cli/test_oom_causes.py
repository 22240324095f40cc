"""The cause, the line and the advice that `explain` gives for a job's traces."""

import json
import pickle

from command import CommandTest
from jobs import TORCH, Job, fragmented, message
from snapshots import MIB

ROUNDUP = {"roundup_power2_divisions": {str(1 << row): 2 for row in range(16)}}
ENGINE = "/env/site-packages/engine"


class JobTest(CommandTest):
    def save(self, job, name="job.pickle"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(job.encode() if isinstance(job, str) else pickle.dumps(job.snapshot()))
        return name

    def explain(self, *arguments):
        names = [self.save(each) if isinstance(each, Job) else each for each in arguments]
        result = self.json("explain", *names, "--no-torch")
        if result["reserved_bytes"] is not None:
            seen = result["reserved_bytes"] + (
                (result["request"] or {}).get("device_free_bytes") or 0
            )
            self.assertEqual(
                sum(row["bytes"] for row in result["memory"]), result["device_bytes"] or seen
            )
        self.assertLessEqual(len(result["advice"]), 3)
        self.assertFalse(any(each["tested"] for each in result["advice"]))
        return result

    def judged(self, verdict, causes, *arguments):
        result = self.explain(*arguments)
        self.assertEqual((result["verdict"], result["causes"]), (verdict, causes))
        return result


class Causes(JobTest):
    def test_holes(self):
        result = self.judged("fragmentation", ["holes"], fragmented())
        self.assertEqual(
            result["advice"][0]["text"], "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
        )
        self.assertEqual(result["request"]["stack"], ["job.py:3 (f)"])

    def test_a_free_block_of_another_stream_or_pool_outweighs_more_bytes_in_holes(self):
        for where, cause in (({"stream": 64}, "other-stream"), ({"pool": 1}, "private-pool")):
            job = Job()
            for _ in range(3):
                job.pinned(1000)
            job.pinned(2100, **where)
            self.judged("fragmentation", [cause, "holes"], job.oom(2000, 100))

    def test_a_request_inside_a_pool_is_known_with_or_without_its_id(self):
        for fields in ({}, {"pool_id": (0, 1)}):
            job = Job()
            job.pinned(100)
            job.alloc(20, within=job.segment(20, pool=1))
            self.judged("fragmentation", ["private-pool"], job.oom(4, 0, **fields))

    def test_padding_is_no_free_block(self):
        for settings, size, held, request, free in (
            (ROUNDUP, 2100, 3072, 1024, 500),
            ({"max_split_size": 32 * MIB}, 45, 60, 10, 4),
        ):
            job = Job(**settings)
            segment = job.alloc(size, held=held)
            job.oom(request, free)
            # It is known from the block's size, and from the settings once the block has gone.
            for _ in range(2):
                result = self.judged("fragmentation", ["rounding"], job)
                self.assertEqual(result["largest_free_bytes"], 0)
                self.assertTrue(result["advice"][0]["text"].startswith("unset "))
                segment["blocks"] and job.free(segment)

    def test_a_rounded_request_is_a_range(self):
        self.judged("unknown", ["rounding"], Job(**ROUNDUP).oom(96, 80))
        self.judged("capacity", ["too-large"], Job(**ROUNDUP).oom(96, 64))

    def test_the_segment_size_is_a_setting(self):
        job = Job(PYTORCH_CUDA_ALLOC_CONF="large_segment_size_mb:64")
        job.alloc(64)
        self.judged("fragmentation", ["rounding"], job.oom(3, 36))

    def test_a_fraction_is_a_limit(self):
        # The limit is 500 MiB if nothing else is on the device, and a little more if a context is.
        for request, verdict in ((400, "capacity"), (194, "unknown"), (180, "fragmentation")):
            job = Job(PYTORCH_ALLOC_CONF="per_process_memory_fraction: 0.5")
            job.alloc(300)
            job.pinned(100)
            result = self.explain(job.oom(request, 600))
            self.assertEqual((result["verdict"], result["causes"][0]), (verdict, "limit"))

    def test_more_reserved_than_the_given_capacity_decides_nothing(self):
        self.judged("unknown", [], fragmented(), "--capacity", "4GiB")

    def test_the_jobs_own_message_shows_the_rest_of_the_device(self):
        job = Job()
        job.alloc(2048)
        job.oom(3072, 1024)
        self.judged("capacity", ["too-large"], job)
        for between, cause in (
            (
                "Including non-PyTorch memory, this process has 2.50 GiB memory in use. ",
                "other-process",
            ),
            (
                "Including non-PyTorch memory, this process has 15.00 GiB memory in use. ",
                "outside-allocator",
            ),
        ):
            text = message(
                "3.00 GiB", "1.00 GiB", "2.00 GiB", "0 bytes", total="16.00 GiB", between=between
            )
            result = self.judged("capacity", [cause], job, self.save(text, "job.log"))
            self.assertEqual((result["format"], result["other_ooms"]), ("PyTorch snapshot", []))


class RestOfTheStep(JobTest):
    def dying_in_layer_3_of_6(self, activation):
        """The first step, with activations of 100 MiB, also leaves 500 MiB of state."""
        job, model = Job(), ("net.py:2 forward", TORCH, "job.py:4 main")
        for _ in range(8):
            job.pinned(600)
        held = [job.alloc(10, "job.py:3 main"), *(job.alloc(100, *model) for _ in range(6))]
        held.append(job.alloc(50, "job.py:5 main"))
        job.alloc(500, "job.py:6 main")
        for segment in held[1:]:
            job.release(segment)
        job.alloc(activation // 10, "job.py:3 main")
        job.release(held[0])
        job.alloc(activation, *model)
        job.alloc(activation, *model)
        result = self.judged("fragmentation", ["holes"], job.oom(activation, 0, *model))
        needed = 8 * 16 + 500 + activation // 10 + 6 * activation + 50
        self.assertEqual(result["step_peak_bytes"], needed * MIB)
        return result

    def test_advice_that_would_only_put_the_oom_off_is_left_out(self):
        result = self.dying_in_layer_3_of_6(2000)
        self.assertIn("batch_size", result["advice"][0]["text"])
        self.assertNotIn("expandable", str(result["advice"]))
        self.assertIn("rest of the step", result["will_not_help"][0])

    def test_it_stays_if_the_rest_fits(self):
        self.assertIn("expandable", self.dying_in_layer_3_of_6(1000)["advice"][0]["text"])

    def test_a_first_step_shows_nothing(self):
        self.assertIsNone(self.explain(fragmented())["step_peak_bytes"])


class WhichOom(JobTest):
    def test_one_that_was_caught_has_the_same_sum(self):
        self.assertIs(self.explain(fragmented())["survived"], False)
        self.assertIs(
            self.judged("fragmentation", ["holes"], fragmented().go_on())["survived"], True
        )

    def test_the_fatal_one_is_judged_whichever_device_is_busier(self):
        job = Job().oom(9000, 8192).go_on().go_on()
        job.device = 1
        job.pinned(5000)
        result = self.judged("fragmentation", ["holes"], job.oom(6000, 3192))
        others = [(oom["device"], oom["survived"]) for oom in result["other_ooms"]]
        self.assertEqual((result["device"], others), (1, [(0, True)]))
        self.assertEqual(self.explain(job, "--device", 0)["request"]["request_bytes"], 9000 * MIB)

    def test_a_folder_has_a_file_for_each_rank(self):
        self.save(Job().oom(9000, 8192).go_on(), "run/rank0.pickle")
        self.save(fragmented(), "run/snapshot_rank_1.pickle")
        self.save(Job().go_on(), "run/rank2.pickle")
        self.save("all is well\n", "run/notes.txt")
        self.save('if "CUDA out of memory" in error: pass\n', "run/train.py")
        (self.folder / "run/rank3.pickle").write_bytes(pickle.dumps(fragmented().snapshot())[:99])
        result = self.judged("fragmentation", ["holes"], "run")
        others = [(oom["rank"], oom["survived"]) for oom in result["other_ooms"]]
        self.assertEqual((result["request"]["rank"], others), (1, [(0, True)]))
        self.assertIn("passed over: run/rank3.pickle", " ".join(result["warnings"]))
        self.assertIn("rank3", self.refused("explain", "run/rank3.pickle", "run/rank0.pickle"))
        self.assertIn("would be lost", self.refused("explain", "run", "--html", "run/rank0.pickle"))
        (self.folder / "empty").mkdir()
        self.assertIn("no file there", self.refused("explain", "empty"))

    def test_the_logs_say_which_rank_died_since_a_snapshot_at_the_oom_cannot(self):
        def log(asked, function):
            said = message(asked, "3.12 GiB", "16.00 MiB", "4.87 GiB", total="8.00 GiB")
            return (
                f'Traceback (most recent call last):\n  File "a.py", line 9, in {function}\n{said}'
            )

        def dying_in_backward():
            job = Job()
            job.pinned(5000)
            return job.go_on().oom(7000, 3192)

        self.save(fragmented(), "run/rank0.pickle")
        self.save(log("6.84 GiB", "<module>"), "run/rank1.log")
        for snapshot, form in ((False, "log"), (True, "PyTorch snapshot")):
            if snapshot:
                self.save(dying_in_backward(), "run/rank1.pickle")
            for text, survived in (
                ("skipping a batch\n", False),
                (log("5.86 GiB", "main"), False),
                (log("5.86 GiB", "main") + "[rank0] step 7 loss 0.3\n" * 3, True),
            ):
                self.save(text, "run/rank0.log")
                result = self.explain("run")
                request = result["request"]
                self.assertEqual(
                    (request["rank"], request["site"], result["format"]),
                    (1, "a.py:9 (<module>)", form),
                )
                others = [(oom["rank"], oom["survived"]) for oom in result["other_ooms"]]
                self.assertEqual(others, [(0, survived)])

    def test_a_fatal_message_goes_before_a_snapshot_of_a_caught_oom(self):
        result = self.explain(fragmented().go_on(), self.save(message(), "job.log"))
        self.assertEqual((result["format"], len(result["other_ooms"])), ("log", 1))


class Forms(JobTest):
    def test_the_page_of_a_plot_is_its_snapshot(self):
        page = self.explain(self.save(fragmented().plot(), "job.pickle"))
        self.assertEqual(page, self.explain(fragmented()))
        self.save(fragmented().plot()[:200], "cut.html")
        self.assertIn("cut off", self.refused("explain", "cut.html"))

    def test_a_profile_has_the_figures_but_not_what_was_free(self):
        name = self.save(json.dumps(fragmented().profile()), "trace.json")
        result = self.judged("unknown", [], name)
        figures = (
            result["request"]["request_bytes"],
            result["live_bytes"],
            result["reserved_bytes"],
        )
        self.assertEqual(figures, (6000 * MIB, 16 * MIB, 5000 * MIB))
        self.assertIn("_record_memory_history", result["advice"][0]["text"])
        self.judged("fragmentation", ["holes"], name, "--capacity", "8GiB")
        self.save('{"traceEvents": []}', name)
        self.assertIn("profile_memory=True", self.refused("explain", name))


class Lines(JobTest):
    def looping(self, keep, scratch_stack=("job.py:1 f",)):
        job = Job()
        scratch = job.segment(512)
        for step in range(30):
            job.alloc(512, *scratch_stack, within=scratch)
            keep(job, step)
            job.free(scratch)
        job.alloc(512, *scratch_stack, within=scratch)
        return job.oom(64, 0)

    def test_a_line_that_keeps_more_at_each_step(self):
        result = self.judged(
            "capacity", ["growth"], self.looping(lambda job, _: job.alloc(64, "job.py:2 f"))
        )
        [growth] = result["growth"]
        self.assertEqual((growth["label"], growth["bytes_per_step"]), ("job.py:2 (f)", 64 * MIB))
        self.assertIn("job.py:2", result["advice"][0]["text"])
        self.judged(
            "capacity",
            ["growth"],
            self.looping(lambda job, step: step % 3 or job.alloc(64, "job.py:2 f")),
        )
        self.judged("capacity", ["growth"], self.looping(lambda job, _: job.alloc(32), ()))

    def test_what_a_model_keeps_is_laid_at_the_line_that_ran_it(self):
        job = self.looping(
            lambda job, _: job.alloc(64, "net.py:2 forward", TORCH, "job.py:14 main")
        )
        first, second = self.judged("capacity", ["growth"], job)["advice"]
        self.assertIn("job.py:14", first["text"])
        self.assertIn("no_grad():  # around job.py:14", second["text"])

    def test_a_cache_that_is_replaced_by_a_longer_one_grows_however_long_the_prompt(self):
        for prompt in (2, 1000):
            job, layers = Job(), []
            for token in range(40):
                job.release(job.alloc(8, "job.py:1 f"))
                for _ in range(3):
                    layers.append(job.alloc(prompt + 4 * token, "job.py:2 f"))
                    if token != 0:
                        job.release(layers.pop(0))
            result = self.judged("capacity", ["growth"], job.oom(8, 0))
            self.assertRegex(result["advice"][0]["text"], "^max_length .*job.py:2")

    def test_weights_that_do_not_fit_are_to_be_made_smaller(self):
        filling = Job()
        for _ in range(40):
            filling.alloc(100, "job.py:2 read")
        for job in (filling.oom(64, 0, "job.py:2 read"), Job().oom(64, 0, "a.py:1 load_weights")):
            self.assertIn("bfloat16", self.explain(job)["advice"][0]["text"])

    def test_a_smaller_batch_is_no_advice_for_an_optimizers_state(self):
        job = Job().oom(64, 0, "/e/site-packages/torch/optim/adam.py:1 step", "job.py:3 main")
        self.assertNotIn("batch", str([each["text"] for each in self.explain(job)["advice"]]))

    def test_layers_loading_and_a_cache_that_has_filled_are_no_growth(self):
        model = (TORCH, "job.py:9 main")
        for job in (
            self.looping(
                lambda job, _: job.alloc(64, "net.py:2 forward", *model),
                ("net.py:1 forward", *model),
            ),
            self.looping(lambda job, _: job.alloc(64, "net.py:2 __init__"), ("net.py:1 __init__",)),
            self.looping(lambda job, step: step < 12 and job.alloc(64, "job.py:2 f")),
            self.looping(lambda job, _: job.alloc(256), ()),
        ):
            self.assertEqual(self.judged("capacity", ["too-large"], job)["growth"], [])

    def test_a_queue_that_is_still_filling_is_no_growth(self):
        for evicts, causes in ((True, ["too-large"]), (False, ["growth"])):
            job, queue = Job(), []
            for step in range(14):
                job.free(job.alloc(8, "job.py:1 f"))
                queue.append(job.alloc(64 + step, "job.py:2 f"))
                if evicts and step % 4 == 3:
                    job.release(queue.pop(0))
            self.judged("capacity", causes, job.oom(200, 0))

    def test_a_line_that_only_starts_a_library_is_looked_through(self):
        for outer in (
            ("/usr/lib/python3.12/multiprocessing/spawn.py:9 main", "<string>:1 <module>"),
            ("train.py:4 <module>",),
        ):
            job = Job()
            for size, place in ((200, "load.py:1 f"), (500, "kv.py:2 f")):
                job.alloc(size, f"{ENGINE}/{place}", f"{ENGINE}/main.py:7 run", *outer)
            result = self.explain(job.oom(100, 0, f"{ENGINE}/head.py:3 f", *outer))
            labels = [group["label"] for group in result["largest"]] + [result["request"]["site"]]
            self.assertEqual(
                labels, [f"{ENGINE}/{name} (f)" for name in ("kv.py:2", "load.py:1", "head.py:3")]
            )

    def test_two_snapshots_are_compared(self):
        job = Job()
        job.alloc(100, "job.py:1 f")
        gone = job.alloc(30, "job.py:2 f")
        self.save(job, "early.pickle")
        job.free(gone)
        job.alloc(70, "job.py:3 f")
        for files in (("early.pickle", job), (job, "early.pickle")):
            changes = [tuple(change.values()) for change in self.explain(*files)["difference"]]
            self.assertEqual(
                changes, [("job.py:3 (f)", 0, 70 * MIB), ("job.py:2 (f)", 30 * MIB, 0)]
            )

    def test_no_text_of_the_file_gets_into_what_is_pasted(self):
        job = Job(PYTORCH_CUDA_ALLOC_CONF="large_segment_size_mb:$(boom)").oom(
            64, 0, "a\n`boom`;$(x).py:1 f"
        )
        self.assertEqual(
            self.explain(job)["advice"][0]["text"],
            "batch_size //= 2  # the request came from a__boom____x_.py:1",
        )
