"""Runs the command `vmmref` in this interpreter, and gives it a module's functions as C's.

The command starts this itself, with its own arguments, when a subject is written in Python.
python_module.cpp is the other side.
"""

import ctypes
import gc
import operator
import os
import signal
import sys
import types
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_uint64, c_void_p
from typing import Any

COMMAND = ctypes.CDLL(os.path.dirname(os.path.dirname(__file__)) + "/libvmmref_command.so")
# Nobody raises these to refuse a request.
SLIPS = (
    AssertionError,
    AttributeError,
    ImportError,
    LookupError,
    NameError,
    NotImplementedError,
    RecursionError,
    TypeError,
    ZeroDivisionError,
)
# What C points to must stay.
kept: list[Any] = []


class Block(ctypes.Structure):
    _fields_ = (("address", c_uint64), ("bytes", c_uint64), ("live", c_int))


def nothing(_result: Any) -> int:
    return 0


def number(result: Any) -> int:
    return 0 if result is None else operator.index(getattr(result, "value", result) or 0)


def words(result: Any) -> int:
    kept.append(ctypes.create_string_buffer(str.encode("" if result is None else result)))
    return ctypes.addressof(kept[-1])


def pair(result: Any, first: Any, second: Any) -> int:
    first[0], second[0] = result
    return 0


def handle(result: Any, out: int, capacity: int) -> int:
    data = bytes(memoryview(result or b""))
    ctypes.memmove(out, data, min(len(data), capacity))
    return len(data)


def listing(result: Any, out: Any, capacity: int) -> int:
    entries = list(result)
    for index, entry in enumerate(entries[:capacity]):
        out[index] = Block(*entry)
    return len(entries)


WORD, DEVICE = c_uint64, c_int
NOTICE: tuple[list[Any], Callable[..., int], list[Any]] = ([c_int, DEVICE], nothing, [])
PAIR = ([DEVICE], pair, [POINTER(WORD), POINTER(WORD)])
LIST = ([DEVICE], listing, [POINTER(Block), WORD])
# For each function of subject.h: the parameters that the module gets, what becomes of its result,
# and the further parameters that this takes.
SIGNATURES: dict[str, tuple[list[Any], Callable[..., int], list[Any]]] = {
    "alloc": ([WORD, DEVICE, WORD], number, []),
    "free": ([WORD, WORD, DEVICE, WORD], nothing, []),
    "init": ([c_char_p], number, []),
    "limits": ([], words, []),
    "claims": ([], words, []),
    "was_oom": ([], number, []),
    "trim": ([DEVICE], nothing, []),
    "stats": PAIR,
    "record_stream": ([WORD, WORD], nothing, []),
    "address": ([WORD], number, []),
    "free_space": PAIR,
    "pool_alloc": ([c_int, WORD, DEVICE, WORD], number, []),
    "pool_release": NOTICE,
    "resize": ([WORD, WORD, WORD, DEVICE, WORD], number, []),
    "retire_stream": ([WORD, DEVICE], nothing, []),
    "pool_begin": NOTICE,
    "pool_end": NOTICE,
    "pool_lend": NOTICE,
    "capture_begin": ([c_int, DEVICE, WORD], nothing, []),
    "capture_shared": ([c_int, c_int, DEVICE, WORD], nothing, []),
    "capture_end": NOTICE,
    "capture_failed": NOTICE,
    "graph_release": NOTICE,
    "sleep": ([DEVICE], number, []),
    "wake": ([DEVICE], number, []),
    "share_export": ([WORD, WORD, DEVICE], handle, [WORD, WORD]),
    "share_import": ([WORD, WORD, WORD, DEVICE], number, []),
    "share_close": ([WORD, WORD, DEVICE], nothing, []),
    "enable_peer": NOTICE,
    "configure": ([c_char_p], number, []),
    "settings": ([], words, []),
    "compact": ([DEVICE], nothing, []),
    "peaks": PAIR,
    "reset_peaks": ([DEVICE], nothing, []),
    "blocks": LIST,
    "free_index": LIST,
    "segments": LIST,
    "block_group": ([DEVICE, WORD], number, []),
}


def to_c(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def tell_frame(code: types.CodeType, line: int) -> None:
    name = getattr(code, "co_qualname", code.co_name)
    COMMAND.vmmref_python_frame(to_c(name), os.fsencode(code.co_filename), line)


def tell_exception(error: BaseException, name: str) -> None:
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int | None):
            print(error.code, file=sys.stderr, flush=True)
        os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
    frames = []
    entry = error.__traceback__
    while entry:
        if entry.tb_frame.f_code.co_filename != __file__:
            frames.append((entry.tb_frame.f_code, entry.tb_lineno or 0))
        entry = entry.tb_next
    for frame in reversed(frames):
        tell_frame(*frame)
    text = ": ".join([type(error).__name__, *str(error).splitlines()[:1]])[:400]
    if not frames:
        text += f"; in calling {name}, or in reading its result"
    COMMAND.vmmref_python_raise(to_c(text), not frames or isinstance(error, SLIPS))


def tell_unraisable(event: Any) -> None:
    """As from a __del__. One that passes on the driver's error is no fault of the call's."""
    sys.__unraisablehook__(event)
    if isinstance(event.exc_value, SLIPS):
        tell_exception(event.exc_value, "a destructor")


def export(name: str, function: Callable[..., Any]) -> None:
    parameters, convert, further = SIGNATURES[name]
    count = len(parameters)

    def call(*arguments: Any) -> int:
        try:
            own = arguments[:count]
            if parameters == [c_char_p]:
                own = (os.fsdecode(own[0]),)
            elif name == "share_import":
                own = (ctypes.string_at(*own[:2]), *own[2:])
            return convert(function(*own), *arguments[count:])
        except BaseException as error:
            tell_exception(error, name)
            return int(name in ("sleep", "wake"))

    kept.append(CFUNCTYPE(WORD, *parameters, *further)(call))
    code = getattr(function, "__code__", None) or call.__code__
    tell_frame(code, code.co_firstlineno)
    COMMAND.vmmref_python_export(name.encode(), ctypes.cast(kept[-1], c_void_p))


def leading_imports(source: bytes, path: str) -> types.CodeType:
    import ast

    tree = ast.parse(source, path)
    for index, statement in enumerate(tree.body):
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if not is_text and not isinstance(statement, ast.Import | ast.ImportFrom):
            del tree.body[index:]
    return compile(tree, path, "exec")


def execute(path: str, is_whole: bool) -> types.ModuleType:
    # The file's own name may be that of a package which it imports.
    module = sys.modules["vmmref_subject"] = types.ModuleType("vmmref_subject")
    module.__file__ = path
    sys.path.insert(0, os.path.dirname(path))
    with open(path, "rb") as file:
        source = file.read()
    code = compile(source, path, "exec") if is_whole else leading_imports(source, path)
    exec(code, vars(module))
    return module


def load(path: bytes, is_whole: int) -> None:
    # Standard output is for the report.
    report = os.dup(1)
    os.dup2(2, 1)
    # The command hears of the C library's exit.
    end_at_once = os._exit
    vars(os)["_exit"] = ctypes.CDLL(None).exit
    try:
        module = execute(os.fsdecode(path), bool(is_whole))
        for name in SIGNATURES:
            if is_whole and callable(function := getattr(module, name, None)):
                export(name, function)
    except BaseException as error:
        import traceback

        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        lines = traceback.format_exception(type(error), error, frames)
        COMMAND.vmmref_python_raise(to_c("".join(lines)), True)
    vars(os)["_exit"] = end_at_once
    ctypes.CDLL(None).fflush(None)
    os.dup2(report, 1)
    os.close(report)
    # Every run then starts with the collector in one state, and it touches no page of the imports.
    gc.collect()
    gc.freeze()


def count_threads() -> int:
    return len(sys._current_frames())


def main() -> None:
    for each in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        if each != signal.SIGINT or signal.getsignal(each) != signal.SIG_IGN:
            signal.signal(each, signal.SIG_DFL)
    arguments = [b"vmmref", *map(os.fsencode, sys.argv[1:])]
    del sys.argv[1:]
    sys.unraisablehook = tell_unraisable
    hooks = CFUNCTYPE(None, c_char_p, c_int)(load), CFUNCTYPE(c_int)(count_threads)
    COMMAND.vmmref_python_attach(*hooks)
    # The module's exit handlers would find no device.
    os._exit(COMMAND.main(len(arguments), (c_char_p * (len(arguments) + 1))(*arguments)))


if __name__ == "__main__":
    main()
