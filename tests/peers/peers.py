"""Where the peers are: in the folder that $VMMREF_PEERS names, or else in Python's packages."""

import importlib.util
import os
import sys
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "cli"))
from command import ROOT, TRACES, CommandTest  # noqa: E402

__all__ = ["ROOT", "TRACES", "CommandTest", "SITE", "TORCH", "RMM", "needs_torch", "needs_rmm"]
__all__ += [
    "OLD_TORCH",
    "needs_old_torch",
    "OLDEST_TORCH",
    "needs_oldest_torch",
    "needs_heavy",
    "HEAVY",
]

SITE = os.environ.get("VMMREF_PEERS")
TORCH = f"torch:{SITE}" if SITE else "torch"
RMM = f"rmm:{SITE}" if SITE else "rmm"
# PyTorch 2.8 and 2.4.1, each in a folder of its own.
OLD_SITE = os.environ.get("VMMREF_OLD_TORCH")
OLD_TORCH = f"torch:{OLD_SITE}"
OLDEST_SITE = os.environ.get("VMMREF_OLDEST_TORCH")
OLDEST_TORCH = f"torch:{OLDEST_SITE}"
# The folder in which ci/nightly-peers.sh has a virtual environment for each of the others.
HEAVY = os.environ.get("VMMREF_HEAVY_PEERS")


def needs(package, version, library):
    """The tests pin what one release does. With $VMMREF_PEERS set, nothing is ever skipped."""
    spec = None if SITE else importlib.util.find_spec(package)
    folder = Path(spec.origin).parent if spec and spec.origin else None
    found = folder and (folder / library).exists() and any(folder.parent.glob(version))
    return unittest.skipUnless(SITE or found, f"needs {version}; ci/peers.sh installs it")


needs_torch = needs("torch", "torch-2.11.*", "lib/libc10_cuda.so")
needs_rmm = needs("librmm", "librmm_cu13-25.10.*", "lib64/librmm.so")
needs_heavy = unittest.skipUnless(HEAVY, "needs what ci/nightly-peers.sh installs")
needs_old_torch = unittest.skipUnless(OLD_SITE, "needs torch-2.8.*; ci/peers.sh installs it")
needs_oldest_torch = unittest.skipUnless(OLDEST_SITE, "needs torch-2.4.1; ci/peers.sh installs it")
