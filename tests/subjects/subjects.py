"""Finds the subject libraries in the folder that CTest names in $VMMREF_SUBJECTS."""

import os
from pathlib import Path


def library(name):
    return Path(os.environ["VMMREF_SUBJECTS"]) / f"lib{name}.so"
