"""Makes mutants from source: from a known fault, or by rule."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from mutate_faults import Fault
from mutate_tree import SetupError

# clang-format puts spaces around a binary operator, and none inside a template's brackets.
SWAPS = {
    "==": ("!=",),
    "!=": ("==",),
    "<": ("<=", ">="),
    "<=": ("<", ">"),
    ">": (">=", "<="),
    ">=": (">", "<"),
    "&&": ("||",),
    "||": ("&&",),
    "+": ("-", "+ 1 +"),
    "-": ("+", "- 1 -"),
}
OPERATOR = re.compile(rf"(?<= )({'|'.join(map(re.escape, SWAPS))})(?= |$)")
NOT_CODE = re.compile(r"""//.*|^#.*|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])'""", re.MULTILINE)
# Without these the file would not compile, or a function would run off its end.
KEPT = re.compile(r"(return|using|template|const|\w[\w:]*(<.*>)?[&*]? \w+)\b")
# Not a declaration, which has a type before it.
REQUIRE = re.compile(r"(?<!void )\brequire\(")
# It takes the arguments of `require`, so their side effects stay.
ALWAYS_HOLDS = "[](bool, Charge, const auto&...) {}("


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str
    # The whole file, as changed.
    text: str
    change: str = ""
    program: str = ""


def from_fault(fault: Fault, sources: Mapping[str, str]) -> Mutant:
    source = sources.get(fault.file, "")
    if (count := source.count(fault.old)) != 1:
        raise SetupError(
            f"{fault.name} no longer applies: {fault.file} has {fault.old!r} {count} times"
        )
    text = source.replace(fault.old, fault.new.replace("@", fault.old))
    return Mutant(fault.name, fault.file, text, program=fault.program)


def is_droppable(code: str, previous: str) -> bool:
    """Whether the line is one whole statement, and not a declaration or a bare return."""
    statement = code.strip()
    whole = statement.endswith(";") and previous.endswith((";", "{", "}", ")"))
    balanced = all(statement.count(a) == statement.count(b) for a, b in (("(", ")"), ("{", "}")))
    return code.startswith("  ") and whole and balanced and not KEPT.match(statement)


def code_lines(source: str) -> list[str]:
    """With blanks in place of comments, directives and literals."""
    return NOT_CODE.sub(lambda match: " " * len(match[0]), source).split("\n")


def changed_lines(source: str) -> Iterator[tuple[int, str]]:
    """Each change that the rules allow, as a line's index and its new text."""
    codes = code_lines(source)
    previous = ""
    for index, (line, code) in enumerate(zip(source.split("\n"), codes, strict=True)):
        for match in OPERATOR.finditer(code):
            for swap in SWAPS[match[0]]:
                yield index, line[: match.start()] + swap + line[match.end() :]
        if is_droppable(code, previous):
            yield index, ";"
        previous = code.strip() or previous


def mechanical(sources: Mapping[str, str], seed: int) -> list[Mutant]:
    """All of them, shuffled by a hash of the change, so that an edit elsewhere keeps the order."""
    mutants: dict[str, Mutant] = {}
    for file, source in sources.items():
        lines = source.split("\n")
        seen: Counter[str] = Counter()
        for index, new in changed_lines(source):
            change = f"{lines[index].strip()}  =>  {new.strip()}"
            seen[change] += 1
            key = hashlib.sha256(f"{seed} {file} {change} {seen[change]}".encode()).hexdigest()
            text = "\n".join([*lines[:index], new, *lines[index + 1 :]])
            mutants[key] = Mutant(f"{file}:{index + 1}#{key[:6]}", file, text, change)
    return [mutants[key] for key in sorted(mutants)]


def silenced(sources: Mapping[str, str]) -> list[Mutant]:
    """One for each call of `require`, which then always holds."""
    mutants = []
    for file, source in sources.items():
        for match in REQUIRE.finditer("\n".join(code_lines(source))):
            line = source.count("\n", 0, match.start()) + 1
            text = source[: match.start()] + ALWAYS_HOLDS + source[match.end() :]
            mutants.append(Mutant(f"{file}:{line}:require", file, text))
    return mutants
