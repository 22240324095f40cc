"""Stands in for a fuzzer or for vmmref, by the name that it is called under.

It records its arguments in the file $FAKE_CALLS, and acts out the words in $FAKE.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

ACTS = os.environ["FAKE"].split()
NAME, ARGUMENTS = Path(sys.argv[0]).name, sys.argv[1:]
FLAGS = dict(word.lstrip("-").split("=", 1) for word in ARGUMENTS if "=" in word)


def save(folder: str, contents: bytes) -> None:
    Path(folder, hashlib.sha1(contents).hexdigest()).write_bytes(contents)


def fuzz() -> int:
    if "merge" in FLAGS:
        if "merge-dies" in ACTS:
            return 1
        save(next(word for word in ARGUMENTS if "=" not in word), b"useful")
        return 0
    save(ARGUMENTS[0], b"useful")
    save(ARGUMENTS[0], FLAGS["seed"].encode())
    print("#40\tDONE   cov: 7 ft: 9\nstat::number_of_executed_units: 40")
    print(f"Test unit written to {FLAGS['artifact_prefix']}slow-unit-12")
    if "crash" in ACTS:
        crash = Path(FLAGS["artifact_prefix"], "crash-ab")
        crash.write_bytes(b"input")
        print(f"FINDING: tiling <&\x01\nTest unit written to {crash}")
    return 1 if "crash" in ACTS or "die" in ACTS else 0


def check() -> int:
    if "die" in ACTS:
        return 1
    finding = {"invariant": "stats", "message": "wrong", "program": "stats.vmm"}
    findings = [finding] if "violation" in ACTS else []
    print(json.dumps({"programs": 3, "operations": 50, "findings": findings}, indent=2))
    return len(findings)


def shrink() -> int:
    if "unshrinkable" in ACTS:
        return 2
    Path(ARGUMENTS[-1]).write_text("vmmref-program 1\n")
    return 0


def main() -> int:
    with open(os.environ["FAKE_CALLS"], "a") as calls:
        print(json.dumps({"name": NAME, "pid": os.getpid(), **FLAGS}), file=calls)
    if "wait" in ACTS:
        time.sleep(60)
    if NAME != "vmmref":
        return fuzz()
    return check() if ARGUMENTS[0] == "check" else shrink()


if __name__ == "__main__":
    sys.exit(main())
