"""What becomes of a library's refusals, exceptions and text."""

from xml.etree import ElementTree

from command import CommandTest
from small_subjects import build_subject

REFUSING = """
static int ran_out;
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  ran_out = is("oom") || is("assert");
  if (bytes <= 4096 || bytes == 1 << 20) return plain_alloc(bytes);
  if (is("throw")) throw std::runtime_error("wrong device\\nand more");
  if (is("assert")) throw std::runtime_error("an assertion failed");
  return nullptr;
}
void* vmmref_subject_pool_alloc(int, size_t bytes, int device, CUstream_st* stream) {
  return vmmref_subject_alloc(bytes, device, stream);
}
void vmmref_subject_pool_release(int, int) {}
extern "C" int WAS_OOM() {
  if (is("unsure")) throw std::runtime_error("no idea");
  return ran_out;
}
"""

PLAIN = "void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) { return plain_alloc(bytes); }"

THROWING = """
static void throw_in(const char* function) {
  if (is(function)) throw std::runtime_error("no answer\\nsecond line");
}
const char* vmmref_subject_limits() { return throw_in("limits"), ""; }
void vmmref_subject_free_space(int, size_t* total, size_t* largest) {
  throw_in("free_space");
  *total = *largest = 0;
}
extern "C" void failing_stats(int, size_t*, size_t*) { throw_in("stats"); }
"""

ODD_TEXT = r"""
void* vmmref_subject_alloc(size_t bytes, int, CUstream_st*) {
  static int calls = 0;
  if (++calls < 3) return plain_alloc(bytes);
  std::fputs("</failure>]]>&", stderr);
  std::fputs(" \x01 \xef\xbf\xbe \xef\xbf\xbf \xed\xa0\x80 \xff \xef\xbf\xbd", stderr);
  std::abort();
}
"""


class Hosting(CommandTest):
    def replay(self, subject, config, body, *flags, status=0):
        program = self.program(f"capacity 64MiB\nconfig {config}\n{body}\n")
        return self.json("replay", program, "--subject", subject, *flags, status=status)

    def violation(self, *arguments):
        return self.replay(*arguments, status=1)["violations"][0]["message"]

    def test_a_subject_tells_an_oom_from_another_error(self):
        subject = build_subject(self, REFUSING, "-DWAS_OOM=vmmref_subject_was_oom")
        crowded = "alloc kept 4096\nalloc a 63MiB"
        self.assertEqual(self.replay(subject, "oom", crowded)["ooms"], 1)
        self.assertIn("it returned null", self.violation(subject, "other", crowded))
        self.assertIn("it returned null", self.violation(subject, "other", crowded + " pool=1"))
        self.assertIn("wrong device", self.violation(subject, "throw", crowded))
        self.assertIn("no idea", self.violation(subject, "unsure", crowded))
        self.assertIn("an assertion failed", self.violation(subject, "assert", "alloc a 65MiB"))
        self.assertEqual(self.replay(subject, "throw", "alloc a 65MiB")["ooms"], 1)
        self.assertEqual(self.replay(subject, "throw", "alloc a 0\nexpect ok")["ooms"], 0)

    def test_every_refusal_is_an_oom_unless_a_flag_names_the_function(self):
        subject = build_subject(self, REFUSING, "-DWAS_OOM=why")
        crowded = "alloc kept 4096\nalloc a 63MiB"
        self.assertEqual(self.replay(subject, "throw", crowded)["ooms"], 1)
        self.assertIn("wrong device", self.violation(subject, "throw", crowded, "--was-oom", "why"))

    def test_an_exception_from_a_report_or_from_limits_is_not_passed_over(self):
        subject = build_subject(self, PLAIN + THROWING)
        body = "alloc a 40MiB\nalloc b 40MiB"
        self.assertEqual(self.replay(subject, "none", body)["ooms"], 1)
        for config, flags in (("free_space", ()), ("stats", ("--stats", "failing_stats"))):
            message = self.violation(subject, config, body, *flags)
            self.assertIn("no answer", message)
            self.assertNotIn("second line", message)
        error = self.refused("check", subject, "--config", "limits")
        self.assertIn("vmmref_subject_limits threw no answer", error)

    def test_junit_is_well_formed_whatever_the_subject_prints(self):
        search = ("--seed", 1, "--seconds", 60, "--first", "--junit", "r.xml")
        self.vmmref("check", build_subject(self, ODD_TEXT), *search, status=1)
        failure = ElementTree.parse(self.folder / "r.xml").find("testcase/failure")
        self.assertIn(r"\x01 \xef\xbf\xbe \xef\xbf\xbf \xed\xa0\x80 \xff " + "\ufffd", failure.text)
