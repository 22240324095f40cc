"""The commands as functions.

Each returns the command's JSON object, with its `exit_status` added: a violation or a finding
makes that 1, and is no exception. Bad input raises CommandError. A size is a number of bytes, or
text such as "12GiB". None leaves the command's default.
"""

import os
from collections.abc import Mapping
from typing import Any, Literal

from vmmref._command import report

File = str | os.PathLike[str]
Size = int | str


def explain(
    file: File,
    *more_files: File,
    capacity: Size | None = None,
    request: Size | None = None,
    device: int | None = None,
    html: File | None = None,
    torch: File | bool = True,
) -> dict[str, Any]:
    """Says why a job ran out of memory, and what will fix it, from its logs, traces or folders.

    `torch` is what tests the advice: True for this interpreter's PyTorch, if it has one, a prefix
    for another, and False for none, which is quicker.
    """
    flags = _flags(
        capacity=capacity,
        request=request,
        device=device,
        html=_path(html),
        torch=None if isinstance(torch, bool) else _path(torch),
        no_torch=torch is False,
    )
    return report(["explain", *map(_word, (file, *more_files)), *flags])


def replay(
    file: File,
    *,
    subject: File | None = None,
    driver: Literal["mock", "cuda"] | None = None,
    capacity: Size | None = None,
    config: str | None = None,
    device: int | None = None,
    thorough: bool = False,
    export_snapshot: File | None = None,
    functions: Mapping[str, str] | None = None,
    limits: str | None = None,
) -> dict[str, Any]:
    """Runs a program or a trace with every invariant checked. See check() for the subject."""
    flags = _flags(
        subject=None if subject is None else _subject(subject),
        driver=driver,
        capacity=capacity,
        config=config,
        device=device,
        thorough=thorough,
        export_snapshot=_path(export_snapshot),
        limits=limits,
    )
    return report(["replay", _word(file), *flags, *_flags(**(functions or {}))])


def check(
    subject: File = "reference",
    *,
    seconds: float | None = None,
    programs: int | None = None,
    seed: int | None = None,
    config: str | None = None,
    out: File | None = None,
    faults: Literal["none", "memory", "all"] | None = None,
    sweep: File | None = None,
    accepted: File | None = None,
    junit: File | None = None,
    first: bool = False,
    functions: Mapping[str, str] | None = None,
    limits: str | None = None,
) -> dict[str, Any]:
    """Searches for violations with generated programs and fault sweeps.

    `subject` is "reference", "torch", "torch:PREFIX", "rmm" or a shared library; a path object is
    always a library. `functions` names a library's functions, as in {"alloc": "my_malloc"}.
    """
    flags = _flags(
        seconds=seconds,
        programs=programs,
        seed=seed,
        config=config,
        out=_path(out),
        faults=faults,
        sweep=_path(sweep),
        accepted=_path(accepted),
        junit=_path(junit),
        first=first,
        limits=limits,
    )
    return report(["check", _subject(subject), *flags, *_flags(**(functions or {}))])


def _flags(**options: object) -> list[str]:
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [flag, str(value)]
    return words


def _word(path: File) -> str:
    """In a form that cannot be taken for a flag, a subcommand or standard input."""
    return os.path.join(os.curdir, path)


def _path(path: File | None) -> str | None:
    return None if path is None else _word(path)


def _subject(subject: File) -> str:
    return subject if isinstance(subject, str) and not subject.startswith("-") else _word(subject)
