"""Where the compiled parts are."""

import os
from pathlib import Path


def support_folder() -> Path:
    """lib/vmmref in $VMMREF_HOME, such as a build folder, if that is set; else in this package."""
    home = os.environ.get("VMMREF_HOME")
    return (Path(home) if home else Path(__file__).parent).resolve() / "lib" / "vmmref"
