#include "report/regression_test.h"

#include <fmt/core.h>

#include <cctype>

#include "program/text_file.h"

namespace vmmref {
namespace {

constexpr std::string_view kUnittest =
    R"py("""A regression test from vmmref. It needs the command `vmmref`, and no GPU.

VMMREF names the command if it is not in PATH, and VMMREF_SUBJECT another allocator.
"""

import os
import subprocess
import unittest

PROGRAM = (
{program})


class VmmrefRegression(unittest.TestCase):
    def test_{name}(self):
        subject = os.environb.get(b"VMMREF_SUBJECT", {subject})
        command = [os.environ.get("VMMREF", "vmmref"), "replay", "-", "--subject", subject{flags}]
        done = subprocess.run(command, input=PROGRAM, capture_output=True, check=False)
        self.assertEqual(done.returncode, 0, (done.stdout + done.stderr).decode(errors="replace"))


if __name__ == "__main__":
    unittest.main()
)py";

constexpr std::string_view kGoogleTest =
    R"text(// A regression test from vmmref. It needs the command `vmmref`, and no GPU.
// VMMREF names the command if it is not in PATH, and VMMREF_SUBJECT another allocator.
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

TEST(VmmrefRegression, {name}) {{
  const char* program =
{program}      ;
  const char* command = std::getenv("VMMREF");
  const char* subject = std::getenv("VMMREF_SUBJECT");
  const char* words[] = {{command != nullptr ? command : "vmmref", "replay", "-", "--subject",
                         subject != nullptr ? subject : {subject}{flags}, nullptr}};
  std::FILE* input = std::tmpfile();
  ASSERT_NE(input, nullptr);
  std::fputs(program, input);
  std::rewind(input);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, words[0], &actions, nullptr, const_cast<char**>(words), environ);
  posix_spawn_file_actions_destroy(&actions);
  std::fclose(input);
  ASSERT_EQ(error, 0) << "cannot run " << words[0];
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0) << "vmmref's report is above";
}}
)text";

}  // namespace

std::string source_of(const RegressionTest& test) {
  const bool is_python = test.framework == RegressionTest::Framework::unittest;
  // Octal escapes mean the same bytes in both languages. A question mark could start a trigraph.
  const auto literal = [&](std::string_view text) {
    std::string safe = is_python ? "b\"" : "\"";
    for (const unsigned char c : text) {
      const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
      safe += is_plain ? std::string(1, char(c)) : c == '\n' ? "\\n" : fmt::format("\\{:03o}", c);
    }
    return safe + '"';
  };
  std::string program;
  for (std::string_view rest = test.program; !rest.empty();)
    program +=
        (is_python ? "    " : "      ") + literal(std::string(take_line(rest)) + "\n") + "\n";
  std::string flags;
  for (const std::string& flag : test.flags) flags += ", " + literal(flag);
  std::string name;
  for (const unsigned char c : test.name) name += c < 0x80 && std::isalnum(c) != 0 ? char(c) : '_';
  return fmt::format(fmt::runtime(is_python ? kUnittest : kGoogleTest), fmt::arg("name", name),
                     fmt::arg("program", program), fmt::arg("subject", literal(test.subject)),
                     fmt::arg("flags", flags));
}

}  // namespace vmmref
