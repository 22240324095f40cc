"""The real PyTorch 2.11, 2.8 and 2.4, and RMM 25.10 as subjects."""

import re

from peers import (
    OLD_TORCH,
    OLDEST_TORCH,
    RMM,
    ROOT,
    TORCH,
    TRACES,
    CommandTest,
    needs_old_torch,
    needs_oldest_torch,
    needs_rmm,
    needs_torch,
)

FINDINGS = ROOT / "findings"
EXPANDABLE = "expandable_segments:True"
# torch.cuda.max_memory_reserved() on the H200 that recorded each trace: default, expandable.
MEASURED = {
    "gpt2_train": (32000442368, 27132952576),
    "llama_checkpointed": (22533898240, 20346568704),
    "llama_decode": (9879683072, 6404702208),
    "resnet_two_streams": (10588520448, 7627341824),
}
# The last request makes PyTorch release cached blocks that are too large to split.
RELEASES_OVERSIZED_BLOCKS = (
    "capacity 200MiB\nconfig max_split_size_mb:32\n"
    "alloc a 60MiB\nalloc b 60MiB\nalloc c 60MiB\nfree a\nfree b\nfree c\nalloc d 150MiB\n"
)


def operations(text):
    lines = (line.partition("#")[0].split() for line in text.splitlines())
    others = ("vmmref-program", "capacity", "config", "driver", "limits", "claims", "expect")
    return [line for line in lines if line and line[0] not in others]


class PeerTest(CommandTest):
    subject = None

    def replay(self, body, *options, **more):
        return self.json("replay", self.program(body), "--subject", self.subject, *options, **more)

    def ooms_when_failing(self, call, code, config):
        body = f"fail {call} 1+ code=CUDA_ERROR_{code}\nalloc a 30MiB\n"
        return self.replay(body, "--config", config)["ooms"]

    def refusal(self, config):
        program = self.program("alloc a 1MiB\n")
        return self.refused("replay", program, "--subject", self.subject, "--config", config)

    def replay_findings(self, folder):
        for program in (FINDINGS / folder).iterdir():
            with self.subTest(program.name):
                # One that breaks no invariant says what it should do, and does not do it.
                is_violation = "expect violation" in program.read_text()
                command = ("replay", program, "--subject", self.subject)
                report = self.json(*command, status=0 if is_violation else 1)
                self.assertTrue(report["violations" if is_violation else "unmet_expectations"])

    def search(self, config, *wanted):
        """Each pattern must be in a short finding."""

        def missing(paths):
            texts = [text for path in paths if len(operations(text := path.read_text())) <= 10]
            return [each for each in wanted if not any(re.search(each, text) for text in texts)]

        programs = self.check_until(
            lambda paths: not missing(paths), self.subject, "--config", config
        )
        self.assertEqual(missing(programs), [])
        for program in programs:
            self.vmmref("replay", program, "--subject", self.subject, status=1)


@needs_torch
class Torch(PeerTest):
    subject = TORCH

    def test_replays_reserve_what_the_gpu_did(self):
        for name, peaks in MEASURED.items():
            for mode, config, peak in zip(
                ("native", "expandable"), ("", EXPANDABLE), peaks, strict=True
            ):
                with self.subTest(name, mode=mode):
                    trace = TRACES / f"{name}.{mode}.pickle.gz"
                    report = self.json("replay", trace, "--subject", TORCH, "--config", config)
                    self.assertEqual((report["peak_reserved_bytes"], report["ooms"]), (peak, 0))

    def test_the_published_findings_hold(self):
        self.replay_findings("torch")

    def test_generation_finds_faults_around_capture(self):
        self.search("", r"(?s)no-leak.*\nend-capture fails", r"(?s)captures_underway.*\ncapture")

    def test_generation_finds_the_failed_set_access_and_a_fault_of_pools(self):
        set_access = r"(?s)!handles_\.at\(i\).*\nfail cuMemSetAccess"
        pool_count = r"(?s)(cudaMalloc_count|crashed).*Needs no injected fault.*\nrelease-pool"
        self.search(EXPANDABLE, set_access, pool_count)

    def test_its_blocks_and_peaks_raise_no_alarm(self):
        inside = ("tiling", "coalesced", "handles", "best-fit", "stats.sum", "stats.peak")
        for flags in (("--claims", "best-fit"), ("--config", EXPANDABLE)):
            with self.subTest(flags):
                search = ("--faults", "none", "--seed", 1, "--programs", 150)
                report = self.json("check", TORCH, *flags, *search, status=1)
                ids = [finding["id"] for finding in report["findings"]]
                self.assertEqual([each for each in ids if each.startswith(inside)], [])
                for invariant in ("tiling", "coalesced", "handles"):
                    self.assertGreater(report["judged"][invariant], 0)
                self.assertNotIn("peaks", str(report["skipped"]))

    def test_findings_come_to_causes_that_name_its_functions(self):
        found = self.json("check", TORCH, "--seed", 1, "--programs", 4000, status=1)["findings"]
        causes = {finding["cause"] for finding in found}
        self.assertLess(len(causes), len(found))
        page = (ROOT / "docs" / "findings.md").read_text()
        self.assertEqual([cause for cause in causes if f"`{cause}`" not in page], [])

    def test_long_lived_blocks_that_pin_segments_are_waste(self):
        body = "capacity 3GiB\n"
        body += "".join(f"alloc t 530MiB\nfree t\nalloc k{i} 270MiB\n" for i in range(7))
        self.assertEqual(self.replay(body)["violations"], [])
        [violation] = self.replay(body, "--max-waste", 1.25, status=1)["violations"]
        self.assertEqual(violation["invariant"], "waste")
        self.replay(body, "--max-waste", 1.25, "--config", EXPANDABLE)

    def test_record_stream_holds_a_block_back(self):
        body = "alloc a 20MiB\nuse a stream=1\n{}free a\nalloc b 20MiB\n"
        self.assertEqual(self.replay(body.format(""))["peak_reserved_bytes"], 40 << 20)
        self.assertEqual(
            self.replay(body.format("sync stream=1\n"))["peak_reserved_bytes"], 20 << 20
        )

    def test_a_use_inside_a_block_holds_the_whole_block_back(self):
        body = (
            "alloc a 20MiB stream=1\nuse a stream=2 offset=1MiB\nfree a\nalloc b 20MiB stream=1\n"
        )
        report = self.replay(body)
        self.assertEqual((report["violations"], report["peak_reserved_bytes"]), ([], 40 << 20))

    def test_oversized_blocks_are_released_with_no_read_after_free(self):
        self.assertEqual(self.replay(RELEASES_OVERSIZED_BLOCKS)["ooms"], 0)

    def test_only_a_lack_of_memory_is_an_oom(self):
        for config, call in (("", "cuMemAlloc"), (EXPANDABLE, "cuMemAddressReserve")):
            for code, ooms in (("OUT_OF_MEMORY", 1), ("INVALID_VALUE", 0)):
                with self.subTest(call, code=code):
                    self.assertEqual(self.ooms_when_failing(call, code, config), ooms)

    def test_a_pool_keeps_its_memory_until_it_is_released(self):
        self.replay(
            "alloc a 20MiB pool=1\nfree a\nalloc b 20MiB\nexpect ok reserved=40MiB\n"
            "free b\ntrim\nexpect ok reserved=20MiB\n"
            "alloc c 20MiB\nfree c\nrelease-pool 1\nalloc d 20MiB\nexpect ok reserved=20MiB\n"
        )

    def test_an_oom_is_no_violation_and_keeps_its_message(self):
        program = self.program("capacity 20MiB\nalloc a 30MiB device=1\nexpect oom\n")
        out, _ = self.vmmref("replay", program, "--subject", TORCH)
        self.assertIn("Tried to allocate 30.00 MiB. GPU 1 has a total capacity of 20.00 MiB", out)

    def test_settings_come_from_config_and_not_from_the_environment(self):
        body = "alloc a 30MiB\n"
        self.assertEqual(self.replay(body, "--config", EXPANDABLE)["peak_reserved_bytes"], 40 << 20)
        for name in ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"):
            for value in (EXPANDABLE, "backend:cudaMallocAsync"):
                report = self.replay(body, env={name: value})
                self.assertEqual(report["peak_reserved_bytes"], 30 << 20)

    def test_bad_settings_are_refused(self):
        self.assertIn("no_such_key", self.refusal("no_such_key:1"))
        self.assertIn("max_split_size_mb too small", self.refusal("max_split_size_mb:1"))
        self.assertIn("cudaMallocAsync cannot be checked", self.refusal("backend:cudaMallocAsync"))


@needs_old_torch
class OldTorch(PeerTest):
    subject = OLD_TORCH

    def test_it_reads_a_block_that_it_has_released(self):
        [violation] = self.replay(RELEASES_OVERSIZED_BLOCKS, status=1)["violations"]
        self.assertEqual(violation["invariant"], "terminates")
        self.assertIn("crashed", violation["message"])
        self.replay(RELEASES_OVERSIZED_BLOCKS, "--config", "")


@needs_oldest_torch
class OldestTorch(PeerTest):
    subject = OLDEST_TORCH

    def test_a_device_that_follows_the_settings_shows_a_failed_assertion(self):
        self.search(f"max_split_size_mb:500,{EXPANDABLE}", r"!block->expandable_segment_")


@needs_rmm
class Rmm(PeerTest):
    subject = RMM

    def test_ci_can_gate_on_an_empty_pool_that_refuses_its_maximum(self):
        pool = f"{RMM}@initial_size_mb:256,maximum_size_mb:1024"
        compare = ("compare", self.program("alloc a 1024MiB\n"), pool)
        self.vmmref(*compare)
        self.vmmref(*compare, "--fail-on-avoidable-oom", status=1)

    def test_the_published_findings_hold(self):
        self.replay_findings("rmm")

    def test_generation_finds_the_stale_event(self):
        self.search("resource:pool", r"(?s)# ordered:.*Needs no injected fault")

    def test_only_a_lack_of_memory_is_an_oom(self):
        for code, ooms in (("OUT_OF_MEMORY", 1), ("INVALID_VALUE", 0)):
            self.assertEqual(self.ooms_when_failing("cuMemAlloc", code, "resource:arena"), ooms)

    def test_settings_choose_the_resource_and_its_size(self):
        body = "capacity 64MiB\nalloc a 2MiB\nfree a\nalloc b 9MiB\n"
        cases = {
            "initial_size_mb:16": (16, 0),
            "resource:pool, initial_size_mb:8, maximum_size_mb:8": (8, 1),
            "resource:arena": (32, 0),
            "resource:arena,arena_size_mb:4": (4, 1),
        }
        for config, expected in cases.items():
            report = self.replay(body, "--config", config)
            self.assertEqual((report["peak_reserved_bytes"] >> 20, report["ooms"]), expected)

    def test_bad_settings_are_refused(self):
        self.assertIn("pool or arena", self.refusal("resource:heap"))
        self.assertIn("unknown setting 'size'", self.refusal("size:1"))
        self.assertIn("whole number", self.refusal("initial_size_mb:1.5"))
        self.assertIn("for a pool", self.refusal("resource:arena,maximum_size_mb:4"))
        self.assertIn("exceeds", self.refusal("initial_size_mb:8,maximum_size_mb:4"))


class Page(CommandTest):
    def test_it_lists_exactly_the_saved_programs(self):
        linked = re.findall(
            r"\(\.\./findings/(.*?\.vmm)\)", (ROOT / "docs/findings.md").read_text()
        )
        saved = [str(path.relative_to(FINDINGS)) for path in FINDINGS.glob("*/*.vmm")]
        self.assertEqual(sorted(linked), sorted(saved))
