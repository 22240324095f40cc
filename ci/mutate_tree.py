"""A copy of the working tree with its own build, in which one part may be changed."""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Part:
    """The code that is mutated: a folder, and the library vmmref_LIBRARY that it is built into."""

    folder: Path
    library: str

    def sources(self) -> dict[str, str]:
        """By their paths within the folder."""
        top = ROOT / self.folder
        paths = sorted(path for path in top.rglob("*") if path.suffix in (".cpp", ".h"))
        return {str(path.relative_to(top)): path.read_text() for path in paths}


ALLOCATOR = Part(Path("src/allocator"), "allocator")
MONITORS = Part(Path("src/oracle/monitors"), "oracle")


class SetupError(Exception):
    """The run cannot start, or its result would mean nothing."""


def output_of(*command: str | Path) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise SetupError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise SetupError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-4000:]}")
    return done.stdout


class Tree:
    def __init__(self, folder: Path, jobs: int, part: Part = ALLOCATOR) -> None:
        self.source = folder.resolve() / part.folder.name / "tree"
        self.binary = folder.resolve() / part.folder.name / "build"
        self.part = part
        self.jobs = jobs

    def refresh(self) -> None:
        """Makes the copy equal to the working tree. What is equal already is not built again."""
        listing = output_of("git", "-C", ROOT, "ls-files", "-zco", "--exclude-standard")
        names = {Path(name) for name in listing.split("\0") if (ROOT / name).is_file()}
        for path in list(self.source.rglob("*")):
            if path.is_file() and path.relative_to(self.source) not in names:
                path.unlink()
        for name in names:
            content, copy = (ROOT / name).read_bytes(), self.source / name
            if not copy.exists() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)

    def configure(self, coverage: bool) -> None:
        self.refresh()
        settings = {
            "CMAKE_CXX_COMPILER": "clang++",
            "CMAKE_CXX_COMPILER_LAUNCHER": "",  # ccache refuses precompiled headers.
            "CMAKE_CXX_FLAGS": "-O0 -w -D_GLIBCXX_ASSERTIONS",
            "CMAKE_EXE_LINKER_FLAGS": "-fuse-ld=lld",
            "CMAKE_PROJECT_INCLUDE": str(self.source / "ci/mutate.cmake"),
            "VMMREF_COVERAGE": "ON" if coverage else "OFF",
            "VMMREF_MUTATED": self.part.library,
            "VMMREF_TESTS": "ON",
        }
        flags = [f"-D{key}={value}" for key, value in settings.items()]
        output_of("cmake", "-S", self.source, "-B", self.binary, "-G", "Ninja", *flags)

    def build(self, targets: Iterable[str]) -> None:
        output_of("ninja", "-C", self.binary, f"-j{self.jobs}", *targets)

    @contextmanager
    def changed(self, file: str, text: str) -> Iterator[None]:
        path = self.source / self.part.folder / file
        original = path.read_text()
        path.write_text(text)
        try:
            yield
        finally:
            path.write_text(original)
