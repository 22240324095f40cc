"""The examples in the README and the docs."""

import re
import shlex

from command import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "".join(page.read_text() for page in PAGES)


def run_console_examples(test, needing_torch, env=None):
    """Runs those that need PyTorch, or the others, and holds their output to what is shown."""
    for folder in ("traces", "findings"):
        (test.folder / folder).symlink_to(ROOT / folder)
    examples = re.findall(r"```console\n\$ vmmref (.*?)\n(.*?)```", TEXT, re.DOTALL)
    chosen = [
        each
        for each in examples
        if bool(re.search(" torch|Torch 2", "".join(each))) == needing_torch
    ]
    test.assertTrue(chosen)
    for command, shown in chosen:
        status = 1 if re.search("FINDING|VIOLATION", shown) else 0
        out, _ = test.vmmref(*shlex.split(command), status=status, env=env)
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
        test.assertRegex(out, f"(?s)^{pattern}$", command)
