"""The examples in the README and the docs."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from command import ROOT
from cuda_programs import TOOLKIT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "".join(page.read_text() for page in PAGES)
# Each goes on from the one before it.
GUIDES = ("check.md", "campaign.md", "oom-test.md")


def steps():
    """The kind and the text of each block that can be run, in the order in which a user would."""
    guides = [ROOT / "docs" / name for name in GUIDES]
    for page in [*guides, *(page for page in PAGES if page not in guides)]:
        kinds = "console|sh" if page in guides else "console"
        yield from re.findall(rf"```({kinds})\n(.*?)```", page.read_text(), re.DOTALL)


def run_examples(test, needing_torch, env=None):
    """Runs those that need PyTorch, or the others, and holds their output to what is shown."""
    for folder in ("traces", "findings", "examples"):
        (test.folder / folder).symlink_to(ROOT / folder)
    path = f"{Path(os.environ['VMMREF']).parent}:{os.environ['PATH']}"
    chosen = [
        each
        for each in steps()
        if bool(re.search(" torch|under PyTorch", each[1])) == needing_torch
    ]
    test.assertTrue(chosen)
    for kind, text in chosen:
        if "libmine" in text and not (TOOLKIT / "include/cuda_runtime_api.h").exists():
            continue
        if kind == "sh":
            environment = {**os.environ, **(env or {}), "PATH": path}
            done = subprocess.run(
                ["sh", "-ec", text],
                cwd=test.folder,
                env=environment,
                capture_output=True,
                check=False,
            )
            test.assertEqual(done.returncode, 0, done)
            continue
        command, shown = text.removeprefix("$ vmmref ").split("\n", 1)
        status = 1 if re.search("FINDING|VIOLATION", shown) else 0
        out, _ = test.vmmref(*shlex.split(command), status=status, env=env)
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
        test.assertRegex(out, f"(?s)^{pattern}$", command)
