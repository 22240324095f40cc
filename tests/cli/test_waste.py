"""`--max-waste`, the claim `deterministic`, and what `compare` and `shrink` do with waste."""

from command import CommandTest
from small_subjects import build_subject

# It rounds each block up to 2 MiB.
ROUNDING = r"""
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  if (bytes >> 50) return nullptr;
  return plain_alloc(is("exact") ? bytes : (bytes + 0x1fffff) & ~0x1ffffful);
}
"""
# Its first block comes with seven eighths of the device.
SHARE = r"""
extern "C" int cudaMemGetInfo(size_t*, size_t*);
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  size_t free, total;
  cudaMemGetInfo(&free, &total);
  return plain_alloc(free == total ? total / 8 * 7 : bytes);
}
"""
# It hands out two blocks that it took at once: in the order of their addresses, or as they came.
PAIRS = r"""
#include <utility>
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  void* first = plain_alloc(bytes);
  void* second = first != nullptr ? plain_alloc(bytes) : nullptr;
  if (second != nullptr && second < first && is("by-address")) std::swap(first, second);
  cudaFree(second);
  return first;
}
"""


def small_blocks(count):
    allocs = "".join(f"alloc b{i} {1024 + i}\n" for i in range(count + 1))
    return f"capacity {2 * count}MiB\n{allocs}"


def operations(path):
    return [line for line in path.read_text().splitlines() if line.startswith(("alloc", "probe"))]


class Waste(CommandTest):
    def setUp(self):
        super().setUp()
        self.subject = build_subject(self, ROUNDING)

    def violations(self, body, ratio, subject=None):
        command = ("replay", self.program(body), "--subject", subject or self.subject)
        out, _ = self.vmmref(*command, "--max-waste", ratio, "--json", status=self.status)
        return out.count('"invariant": "waste"')

    def test_the_bound_is_on_live_bytes_and_the_request_rounded_up_to_a_growth(self):
        # 2 MiB for what is live and 2 MiB for the request are a fifth of the device.
        for ratio, self.status in ((4.9, 1), (5, 0)):
            self.assertEqual(self.violations(small_blocks(10), ratio), self.status)

    def test_what_the_reference_refuses_too_or_a_fault_causes_is_no_waste(self):
        self.status = 0
        self.assertEqual(self.violations("fail cuMemAlloc 1\nalloc a 1\n", 1), 0)
        self.assertEqual(self.violations("capacity 64MiB\noccupy 63MiB\nalloc a 1\n", 1), 0)
        holes = "capacity 8MiB\n" + "".join(f"alloc k{i} 1\nalloc h{i} 2047KiB\n" for i in range(3))
        holes += "free h0\nfree h1\nfree h2\nalloc large 5MiB\nexpect oom\n"
        self.assertEqual(self.violations(holes, 1, "reference"), 0)

    def test_a_pool_that_takes_a_share_of_the_device_has_no_excuse_in_that(self):
        self.status = 1
        body = "capacity 1GiB\nalloc a 256\nalloc b 200MiB\n"
        self.assertEqual(self.violations(body, 2, build_subject(self, SHARE, name="share")), 1)

    def test_only_on_request_and_the_saved_program_carries_the_bound(self):
        search = ("check", self.subject, "--faults", "none", "--seed", 1, "--programs", 60)
        self.assertEqual(self.json(*search)["judged"]["waste"], 0)
        [finding] = self.json(*search, "--max-waste", 1.25, "--first", status=1)["findings"]
        self.assertEqual(finding["invariant"], "waste")
        self.assertIn("claims max-waste=1.25", (self.folder / finding["program"]).read_text())
        self.vmmref("replay", finding["program"], "--subject", self.subject, status=1)
        for ratio in ("0.5", "nan", "1,25", ""):
            self.assertIn("--max-waste", self.refused(*search, "--max-waste", ratio))

    def test_compare_fails_on_an_avoidable_oom_only_if_asked(self):
        compare = ("compare", self.program(small_blocks(10)))
        self.vmmref(*compare, self.subject)
        self.vmmref(*compare, self.subject, "--fail-on-avoidable-oom", status=1)
        self.vmmref(*compare, f"{self.subject}@exact", "--fail-on-avoidable-oom")

    def test_shrinking_gets_past_ballast(self):
        small = self.folder / "small.vmm"
        for count in (100, 1000):
            program = self.program(small_blocks(count) + "expect oom\n")
            self.vmmref("shrink", program, "--subject", self.subject, "-o", small)
            self.assertLessEqual(len(operations(small)), 3, small.read_text())
            self.vmmref("replay", small, "--subject", self.subject)
        # A violation's ballast goes with the device that it fills.
        program = self.program("claims max-waste=1.25\n" + small_blocks(1000))
        self.vmmref("shrink", program, "--subject", self.subject, "-o", small)
        self.assertLessEqual(len(operations(small)), 4, small.read_text())
        self.assertIn("expect violation waste", small.read_text())


class Deterministic(CommandTest):
    def test_a_choice_by_address_breaks_the_claim_and_only_the_claim(self):
        search = ("check", build_subject(self, PAIRS), "--seed", 1, "--programs", 40)
        claim = ("--claims", "deterministic")
        self.assertGreater(self.json(*search, *claim)["judged"]["deterministic"], 0)
        self.json(*search, "--config", "by-address")
        found = self.json(*search, *claim, "--config", "by-address", status=1)["findings"]
        self.assertEqual([(each["id"], each["length"]) for each in found], [("deterministic", 1)])

    def test_the_reference_keeps_it(self):
        search = ("check", "reference", "--claims", "deterministic", "--seed", 1)
        self.assertGreater(self.json(*search, "--programs", 600)["judged"]["deterministic"], 0)
