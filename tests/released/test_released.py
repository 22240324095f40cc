"""The flags, JSON fields and stored files of the last release."""

import json
import re
import shlex
import subprocess
from pathlib import Path

from command import ROOT, CommandTest

HERE = Path(__file__).resolve().parent


def fields_of(value, path=""):
    """Each field that is not null, with its type."""
    if isinstance(value, dict):
        return {field for key, item in value.items() for field in fields_of(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(fields_of(item, path + "[]") for item in value))
    return set() if value is None else {f"{path}: {type(value).__name__}"}


class Released(CommandTest):
    def setUp(self):
        super().setUp()
        self.interface = json.loads((HERE / "interface.json").read_text())
        for folder in ("traces", "tests"):
            (self.folder / folder).symlink_to(ROOT / folder)
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", "subject.so", HERE / "subject.c"],
            cwd=self.folder,
            check=True,
        )

    def test_every_flag_is_there(self):
        for command, flags in self.interface["flags"].items():
            known = re.findall(r"-[a-z-]+", self.vmmref(command, "--help")[0])
            self.assertLessEqual(set(flags.split()), set(known), command)

    def test_every_command_line_has_its_status_and_its_fields(self):
        for line, (status, fields) in self.interface["reports"].items():
            out, _ = self.vmmref(*shlex.split(line), status=status)
            self.assertEqual(set(fields) - fields_of(json.loads(out)), set(), line)

    def test_its_findings_replay_and_are_accepted(self):
        paths = list(HERE.glob("findings/*.vmm"))
        self.assertGreaterEqual(len(paths), 2)
        for path in paths:
            report = self.json("replay", path, "--subject", "./subject.so", status=1)
            self.assertIn(
                path.name.split(".")[0], [each["invariant"] for each in report["violations"]]
            )
        search = ("--seed", 1, "--programs", 500, "--accepted", HERE / "accepted.txt")
        findings = self.json("check", "./subject.so", *search, status=1)["findings"]
        accepted = {each["id"].split(".")[0] for each in findings if each["accepted"]}
        self.assertEqual(accepted, {"no-leak", "terminates"})
