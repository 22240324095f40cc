"""A library that shows its blocks and peaks, and makes claims."""

from xml.etree import ElementTree

from command import CommandTest
from small_subjects import build_subject

# Each request is a block of cudaMalloc's, for good: a free leaves it cached and never reused.
LISTING = """
#include <map>

static std::map<uint64_t, vmmref_block> blocks;

void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  void* pointer = plain_alloc(bytes);
  const uint64_t address = reinterpret_cast<uint64_t>(pointer);
  if (pointer) blocks[address] = {address, bytes, 1};
  return pointer;
}
extern "C" void keep(void* pointer) { blocks[reinterpret_cast<uint64_t>(pointer)].live = 0; }

size_t vmmref_subject_blocks(int, vmmref_block* out, size_t capacity) {
  if (is("throws") && !blocks.empty()) throw std::logic_error("the list is locked");
  if (is("endless")) return -1;
  size_t count = 0;
  for (auto& [address, block] : blocks) {
    if (count < capacity) out[count] = block;
    ++count;
  }
  return count;
}
#ifdef MORE
const char* vmmref_subject_claims() { return is("boasts") ? "first-fit" : "best-fit"; }
uint64_t vmmref_subject_block_group(int, uint64_t address) { return is("groups") ? address : 0; }
size_t vmmref_subject_segments(int device, vmmref_block* out, size_t capacity) {
  const size_t count = vmmref_subject_blocks(device, out, capacity);
  if (count == 2) std::swap(out[0], out[1]);
  if (is("short") && count != 0) --out[0].bytes;
  return count;
}
void vmmref_subject_compact(int) { throw std::logic_error("cannot compact"); }
void vmmref_subject_reset_peaks(int) { throw std::logic_error("cannot reset"); }
#endif
"""
NOT_REUSED = "alloc a 2MiB\nfree a\nalloc b 2MiB\n"


class Listing(CommandTest):
    def build(self, *flags):
        self.subject = (build_subject(self, LISTING, *flags), "--free", "keep")

    def violations(self, body, *flags):
        """As text. The subject never gives memory back, so that is left out."""
        program = self.program("capacity 64MiB\n" + body + "expect violation no-leak\n")
        found = self.json("replay", program, "--subject", *self.subject, *flags)["violations"]
        texts = [f"{each['invariant']}: {each['message']}" for each in found]
        return "\n".join(text for text in texts if not text.startswith("no-leak"))

    def test_three_fields_are_enough_and_a_broken_list_is_a_finding(self):
        self.build()
        many = "".join(f"alloc b{i} 512\n" for i in range(100))
        self.assertEqual(self.violations(many + "free b1\nfree b2\n"), "")
        self.assertIn(
            "tiling: the blocks could not be listed: vmmref_subject_blocks: the list is locked",
            self.violations("alloc a 1\n", "--config", "throws"),
        )
        self.assertIn("gave a count of", self.violations("alloc a 1\n", "--config", "endless"))

    def test_each_missing_function_is_reported(self):
        self.build()
        sweep = ("--sweep", self.program("alloc a 1\n"), "--faults", "none", "--junit", "r.xml")
        report = self.json("check", *self.subject, *sweep, status=1)
        needs = {each["needs"].removeprefix("vmmref_subject_") for each in report["skipped"]}
        self.assertLessEqual({"free_index", "compact", "peaks", "reset_peaks", "claims"}, needs)
        self.assertNotIn("blocks", needs)
        junit = ElementTree.parse(self.folder / "r.xml")
        self.assertEqual(list(junit.find("testcase[@name='tiling']")), [])
        self.assertIsNotNone(junit.find("testcase[@name='free-index']/skipped"))

    def test_a_claim_on_the_command_line_is_judged_and_saved_with_the_finding(self):
        self.build()
        self.assertEqual(self.violations(NOT_REUSED), "")
        self.assertIn("best-fit: ", self.violations(NOT_REUSED, "--claims", "best-fit"))
        search = ("--claims", "best-fit", "--limits", "one-device", "--seed", 1, "--programs", 8)
        report = self.json("check", *self.subject, *search, status=1)
        [saved] = [each["program"] for each in report["findings"] if each["id"] == "best-fit.grew"]
        self.assertIn("\nclaims best-fit\n", (self.folder / saved).read_text())
        self.assertNotIn("vmmref_subject_claims", str(report["skipped"]))
        error = self.refused("check", *self.subject, "--claims", "best-fit,fast")
        self.assertIn("--claims: unexpected 'fast'; allowed here: max-waste= best-fit", error)

    def test_its_own_claims_groups_and_segments_are_used(self):
        self.build("-DMORE")
        self.assertIn("best-fit: ", self.violations(NOT_REUSED))
        self.assertEqual(self.violations(NOT_REUSED, "--config", "groups"), "")
        self.assertIn("past the end", self.violations("alloc a 512\n", "--config", "short"))
        error = self.refused("check", *self.subject, "--config", "boasts")
        self.assertIn("vmmref_subject_claims: unexpected 'first-fit'", error)
        for verb, text in (("compact", "cannot compact"), ("reset-peaks", "cannot reset")):
            out, _ = self.vmmref(
                "replay", self.program(verb + "\n"), "--subject", *self.subject, status=1
            )
            self.assertIn(text, out)
