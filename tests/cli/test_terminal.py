import json
import os
import pty
import signal
import subprocess
import time

from command import CommandTest
from test_subject import plugin


class Terminal(CommandTest):
    def on_terminal(self, *arguments, **env):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        command = [os.environ["VMMREF"], *map(str, arguments)]
        env = {**os.environ, "NO_COLOR": "", **env}
        subprocess.run(command, stdout=theirs, stderr=theirs, env=env, cwd=self.folder, check=True)
        os.close(theirs)
        return os.read(ours, 1 << 16).decode()

    def test_colour_and_progress_are_only_for_a_terminal(self):
        program = self.program("alloc a 1")
        self.assertIn("\x1b[32mNo violation", self.on_terminal("replay", program))
        self.assertNotIn("\x1b[32m", self.on_terminal("replay", program, NO_COLOR="1"))
        self.assertIn("\r", self.on_terminal("check", "reference", "--seconds", 1)[:1])
        self.assertNotIn("\x1b", "".join(self.vmmref("check", "reference", "--programs", 500)))

    def test_each_command_has_an_example_and_a_slip_gets_a_suggestion(self):
        for command in ("replay", "check", "compare", "explain", "shrink", "run"):
            self.assertIn(f"Example: vmmref {command}", self.vmmref(command, "--help")[0])
        self.assertRegex(self.vmmref("--version")[0], r"^vmmref \d+\.\d+\.\d+\n$")
        self.assertIn("did you mean --capacity?", self.refused("replay", "x", "--capcity", "1"))
        self.assertIn("did you mean --seconds?", self.refused("check", "reference", "--sec=1"))
        self.assertIn("did you mean explain?", self.refused("explian", "x"))
        self.assertIn("see --help", self.refused("replay", "x", "--banana"))

    def test_ctrl_c_keeps_the_findings_so_far(self):
        command = [os.environ["VMMREF"], "check", *plugin(free="free_twice_if_large")]
        command += ["--seconds", "600", "--json", "--out", self.folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
            while process.poll() is None and not any(self.folder.glob("*.vmm")):
                time.sleep(0.05)
            os.killpg(process.pid, signal.SIGINT)
            result = json.load(process.stdout)
        self.assertEqual(process.returncode, 1)
        self.assertEqual({each["invariant"] for each in result["findings"]}, {"legal-calls"})
