"""The `vmmref` that pip puts on PATH, and `python -m vmmref`. It becomes the compiled command."""

import importlib.metadata
import os
import signal
import sys

from vmmref._command import environment, executable, peer_folders


def is_installed_alone() -> bool:
    names = {each.metadata["Name"] for each in importlib.metadata.distributions()}
    return names <= {"vmmref", "pip", "setuptools", "wheel"}


def main() -> None:
    arguments = sys.argv[1:]
    # `run` hands its environment on to the user's program. And in an environment of its own, as
    # under pipx, the command does better with the Python in PATH.
    has_module = any("python:" in word for word in arguments) and not is_installed_alone()
    as_it_is = arguments[:1] == ["run"] or not (has_module or peer_folders())
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(executable(), ["vmmref", *arguments], os.environ if as_it_is else environment())
    except OSError as error:
        print(f"vmmref: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
