"""Finds and runs the compiled command."""

import importlib.util
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from vmmref._paths import support_folder

log = logging.getLogger("vmmref")


class CommandError(Exception):
    """The command gave no report. The text is its message.

    `status` is its exit status: 2 for bad usage or input, and negative if a signal ended it.
    """

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status


def executable() -> Path:
    home = support_folder().parents[1]
    # In an installation, and in a build folder.
    for path in (home / "bin" / "vmmref", home / "vmmref"):
        if path.is_file():
            return path
    raise FileNotFoundError(
        f"the command is not in {home}; install the package, or set VMMREF_HOME to a build folder"
    )


def peer_folders() -> list[str]:
    """The folders from which this interpreter would import the peers. None is imported."""
    folders = []
    for name in ("torch", "librmm", "vllm", "cupy", "cuda"):
        try:
            spec = importlib.util.find_spec(name)
        except ValueError:  # Something without a spec stands in sys.modules.
            continue
        if spec and spec.submodule_search_locations:
            folders.append(os.path.dirname(next(iter(spec.submodule_search_locations))))
    return folders


def environment() -> dict[str, str]:
    """The command asks the python3 in PATH where its peers are. This makes the answer ours."""
    variables = dict(os.environ)

    def put_first(name: str, folders: list[str]) -> None:
        variables[name] = os.pathsep.join(filter(None, [*folders, variables.get(name)]))

    ours = os.path.dirname(sys.executable or "")
    if ours and os.path.dirname(shutil.which("python3") or "") != ours:
        put_first("PATH", [ours])
    if folders := peer_folders():
        put_first("PYTHONPATH", folders)
    return variables


def report(arguments: list[str]) -> dict[str, Any]:
    """What the command prints with --json. Its notes go to the logger "vmmref"."""
    done = subprocess.run(
        [executable(), *arguments, "--json"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=environment(),
        check=False,
    )
    message = done.stderr.decode(errors="replace").strip()
    # The dynamic loader, too, may exit with 1.
    if done.returncode not in (0, 1) or not done.stdout:
        fallback = f"the command ended with status {done.returncode}"
        raise CommandError(message.removeprefix("vmmref: ") or fallback, done.returncode)
    if message:
        log.warning("%s", message)
    try:
        result: dict[str, Any] = json.loads(done.stdout)
    except ValueError as error:
        raise CommandError(f"the command's report is not JSON: {error}", done.returncode) from error
    return {**result, "exit_status": done.returncode}
