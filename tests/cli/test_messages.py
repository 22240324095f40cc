"""What `explain` makes of the OOM messages in a log."""

import gzip
import json
import os
import subprocess
import textwrap

from command import IS_SANITIZED, CommandTest
from jobs import GIB, JAX, PADDLE, RMM, bfc_dump, message, old_message
from snapshots import MIB

OWN = "Including non-PyTorch memory, this process has {} GiB memory in use. "
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 9, in <module>\n    f()\n'
STEPS = "step 11 loss 0.5\nstep 12 loss 0.4\n"


class Messages(CommandTest):
    def explain(self, text, *flags):
        data = text if isinstance(text, bytes) else text.encode()
        result = self.json("explain", "-", "--no-torch", *flags, stdin=data)
        if result["device_bytes"]:
            self.assertEqual(sum(row["bytes"] for row in result["memory"]), result["device_bytes"])
        return result

    def judged(self, verdict, causes, text, *flags):
        result = self.explain(text, *flags)
        self.assertEqual((result["verdict"], result["causes"]), (verdict, causes), text)
        return result

    def test_too_much_and_that_the_usual_advice_will_not_help(self):
        result = self.judged("capacity", ["too-large"], message(between=OWN.format("36.00")))
        self.assertIn("1.90 GiB short", " ".join(result["reasons"]))
        self.assertIn("expandable_segments:True will not help", result["will_not_help"][0])
        self.assertNotIn("expandable", json.dumps(result["advice"]))

    def test_what_is_not_the_allocators(self):
        both = "Process 5 has 20.50 GiB memory in use. Process 6 has 15.50 GiB memory in use. "
        result = self.judged("capacity", ["other-process"], message(live="20.00 GiB", between=both))
        self.assertIn("15.50 GiB", " ".join(result["reasons"]))
        text = message(live="20.00 GiB", cached="3.00 GiB", between=OWN.format("36.00"))
        self.judged("fragmentation", ["outside-allocator", "holes"], text)
        self.judged("capacity", ["other-process", "outside-allocator"], message(live="20.00 GiB"))

    def test_cached_leaves_out_what_is_allocated_and_reserved_does_not(self):
        for last in ("2.00 GiB cached", "15.00 GiB reserved in total by PyTorch"):
            self.assertEqual(
                self.judged("fragmentation", ["holes"], old_message(last))["reserved_bytes"],
                15 * GIB,
            )
        result = self.explain(old_message("13.10 GiB reserved in total by PyTorch", "NPU"))
        self.assertEqual((result["verdict"], result["device"]), ("capacity", 2))

    def test_allocated_includes_the_free_blocks_of_private_pools(self):
        pools = "with 9.00 GiB allocated in private pools (e.g., CUDA Graphs), "
        self.assertEqual(
            self.judged("fragmentation", ["private-pool"], message(pools=pools))["live_bytes"],
            26 * GIB,
        )

    def test_allowed_is_a_limit(self):
        text = message(free="30.00 GiB", live="9.00 GiB", between="10.00 GiB allowed; ")
        self.assertEqual(self.judged("capacity", ["limit"], text)["capacity_bytes"], 10 * GIB)

    def test_the_size_is_that_of_a_segment(self):
        def text(asked, cached):
            return message(asked, "0 bytes", "39.50 GiB", cached)

        self.judged("fragmentation", ["holes"], text("2.00 MiB", "1.50 MiB"))
        self.judged("unknown", [], text("20.00 MiB", "9.00 MiB"))
        self.judged("capacity", ["too-large"], text("20.00 MiB", "9.00 MiB"), "--request", "12MiB")

    def test_figures_that_do_not_decide_give_unknown_and_what_to_record(self):
        summary = (
            "| PyTorch CUDA memory summary, device ID 0 |\n| Allocated memory | 16 MiB | 90 MiB |\n"
        )
        for text, request in (
            (message(cached="2.00 GiB"), 6 * GIB),
            (message("2.00 MiB", kind="HIP"), 2 * MIB),
            (message(free=None, live="1.00 GiB", kind="XPU"), 6 * GIB),
            (message()[:112], 6 * GIB),
            (message()[:68], None),
            (PADDLE, 3 * GIB // 2),
            (JAX, 3 * GIB),
            (RMM, 4 * GIB),
            (summary + "| GPU reserved memory | 90 MiB | 90 MiB |\n", None),
            ("RuntimeError: CUDA error: out of memory\n", None),
            ("RuntimeError: Triton Error [CUDA]: out of memory\n", None),
            ("torch.OutOfMemoryError: Allocation on device\n", None),
            (
                "OOM when allocating tensor with shape[8,1024,1024] and type half on /device:GPU:1",
                16 * MIB,
            ),
        ):
            result = self.judged("unknown", [], text)
            self.assertEqual(result["request"]["request_bytes"], request, text)
            self.assertIn("next time", result["advice"][-1]["why"])

    def test_paddles_further_line_and_bfcs_dump_decide(self):
        self.judged(
            "fragmentation", ["holes"], PADDLE + "total_free=2.000000GB, max_free=1.000000GB\n"
        )
        result = self.judged("fragmentation", ["holes"], bfc_dump(1536, [-1024, 2048, -1024]))
        self.assertEqual((result["largest_free_bytes"], result["capacity_bytes"]), (GIB, 4 * GIB))
        self.judged("capacity", ["too-large"], bfc_dump(2560, [-1024, 2048, -1024]))

    def test_it_reads_the_same_however_it_was_saved(self):
        def essence(text):
            result = self.explain(text)
            return result["reasons"], result["memory"], result["other_ooms"]

        plain = message(between=OWN.format("36.00"))
        wrapped = textwrap.wrap(plain, 37)
        for text in (
            "\r\n".join(wrapped),
            "".join(f"[rank3]: {line}\n[rank1]: waiting 12 GiB\n" for line in wrapped),
            "".join(f"> {plain[at : at + 50]}\n" for at in range(0, len(plain), 50)),
            "".join(
                f"\x1b[1;36m(Worker pid=7)\x1b[0m ERROR 01-02 10:11:12 {line}\n" for line in wrapped
            ),
            json.dumps({"level": "error", "text": "\n".join(wrapped)}),
            plain.replace("capacity", "capacty").replace(" GiB", "\N{NO-BREAK SPACE}GiB"),
            plain + "During handling, another exception occurred:\n" + plain,
            plain.encode("utf-16"),
            gzip.compress(b"\xff noise\n" * 200_000 + plain.encode()),
        ):
            self.assertEqual(essence(text), essence(plain), text[:300])

    def test_the_fatal_one_is_judged_and_the_others_are_listed(self):
        caught = "[rank0]: " + message("9.00 GiB") + STEPS.replace("step", "[rank0]: step")
        result = self.explain("[rank1]: " + message(gpu=1) + caught)
        others = [(oom["rank"], oom["line"], oom["survived"]) for oom in result["other_ooms"]]
        self.assertEqual(
            (result["request"]["rank"], result["survived"], others), (1, False, [(0, 2, True)])
        )
        self.assertIs(self.explain(message() + STEPS)["survived"], True)

    def test_a_traceback_is_fatal_whatever_is_flushed_after_it(self):
        inner = TRACEBACK.replace("<module>", "serve")
        for text, survived in (
            (TRACEBACK + message() + STEPS * 9, False),
            (inner + message() + STEPS * 9, True),
            (
                inner + message() + STEPS * 9 + "srun: error: task 0: Exited with exit code 1\n",
                False,
            ),
        ):
            self.assertIs(self.explain(text)["survived"], survived, text)

    def test_one_that_is_raised_goes_before_one_that_was_only_logged(self):
        for prefix in ("", "[rank0]: ", "[1,0]<stderr>:", "(Worker pid=7) "):
            for last in (message(cached="3.00 GiB"), "RuntimeError: CUDA error: out of memory\n"):
                result = self.explain(
                    "skipping: " + message() + textwrap.indent(TRACEBACK + last, prefix)
                )
                [other] = result["other_ooms"]
                self.assertEqual(
                    (result["request"]["site"], other["site"]), ("a.py:9 (<module>)", None)
                )
                self.assertEqual((result["survived"], other["survived"]), (False, True))

    def test_notebooks_and_rich_name_lines_too(self):
        for text, site in (
            (
                "Cell In[3], line 5\nFile /e/site-packages/x.py:1, in M.f(self)\n",
                "In[3]:5 (<module>)",
            ),
            ("\u2502 /home/u/a.py:61 in main   \u2502\n", "/home/u/a.py:61 (main)"),
        ):
            self.assertEqual(self.explain(text + message())["request"]["site"], site)

    def test_a_job_with_almost_nothing_to_spare_is_first_told_to_hold_less(self):
        for live, cached, first in (("39.50", "0.20", "batch_size"), ("35.00", "4.70", "export")):
            text = message("100.00 MiB", "10.00 MiB", f"{live} GiB", f"{cached} GiB")
            result = self.judged("fragmentation", ["holes"], text)
            self.assertEqual(result["advice"][0]["text"].split()[0], first)

    def test_a_small_neighbour_is_not_the_main_cause(self):
        text = message("900.00 MiB", "100.00 MiB", "38.00 GiB", between=OWN.format("38.60"))
        self.judged("capacity", ["too-large", "other-process"], text)

    def test_the_traceback_names_the_line_and_stays_text(self):
        text = 'Traceback (most recent call last):\n  File "<b>\x07.py", line 4, in main\n    f()\n'
        text += '  File "/e/site-packages/torch/nn/x.py", line 1, in f\n    g()\n' + message()
        self.assertEqual(self.explain(text)["request"]["site"], "<b>\x07.py:4 (main)")
        for flags, spelling in (((), "<b>\\x07.py"), (("--html", "-"), "&#60;b&#62;\\x07.py")):
            out, _ = self.vmmref("explain", "-", "--no-torch", *flags, stdin=text.encode())
            self.assertIn(spelling, out)
            self.assertNotIn("\x07", out)

    def test_the_hosts_memory_and_other_text_are_refused(self):
        for text in (
            "all is well\n",
            "DefaultCPUAllocator: not enough memory: you tried to allocate 900 bytes.",
        ):
            self.assertIn("no OOM message", self.refused("explain", "-", stdin=text.encode()))

    def test_memory_does_not_grow_with_the_log(self):
        def peak_kib(megabytes):
            piece = ((message() + STEPS) * 200 + "x" * 200_000 + "\n" + STEPS * 20_000).encode()
            command = [os.environ["VMMREF"], "explain", "-", "--no-torch"]
            environment = {**os.environ, "ASAN_OPTIONS": "quarantine_size_mb=1"}
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=environment
            )
            with child.stdin:
                child.stdin.writelines([piece] * megabytes)
            _, child.returncode, usage = os.wait4(child.pid, 0)
            self.assertEqual(child.returncode, 0)
            return usage.ru_maxrss

        self.assertLess(peak_kib(24 if IS_SANITIZED else 100), peak_kib(8) + 8000)
