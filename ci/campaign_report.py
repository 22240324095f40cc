"""What a campaign leaves behind: a summary as text and as JSON, and a JUnit file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from xml.etree import ElementTree

FILES = ("summary.txt", "summary.json", "junit.xml")
FIGURES = ("runs", "operations", "edges", "corpus")


@dataclass
class Finding:
    message: str
    log: str
    # The fuzzer's input, and the shrunk text program, where there is one.
    input: str | None = None
    program: str | None = None

    def text(self) -> str:
        files = {"program": self.program, "input": self.input, "log": self.log}
        lines = [f"  {kind}: {path}" for kind, path in files.items() if path]
        return "\n".join(printable(line) for line in [self.message, *lines])


@dataclass
class Result:
    target: str
    seconds: float = 0
    # By the names in FIGURES. A target has those that make sense for it.
    figures: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    skipped: bool = False

    def row(self) -> str:
        if self.skipped:
            return row([self.target, "skipped"])
        figures = [str(self.figures.get(name, "-")) for name in FIGURES]
        findings = str(len(self.findings))
        return row([self.target, f"{self.seconds:.0f}", *figures, findings])


@dataclass
class Report:
    seed: int
    shard: tuple[int, int]
    jobs: int
    interrupted: bool
    targets: list[Result]

    def text(self) -> str:
        title = f"seed {self.seed}, shard {self.shard[0]}/{self.shard[1]}"
        title += f", jobs {self.jobs}" + (", interrupted" if self.interrupted else "")
        lines = [title, row(["target", "seconds", *FIGURES, "findings"])]
        lines += [result.row() for result in self.targets]
        for result in self.targets:
            lines += [f"\n{result.target}: {each.text()}" for each in result.findings]
        return "\n".join(lines) + "\n"

    def junit(self) -> str:
        suite = ElementTree.Element(
            "testsuite",
            name=f"campaign {self.shard[0]}/{self.shard[1]}",
            tests=str(len(self.targets)),
            failures=str(sum(bool(result.findings) for result in self.targets)),
            skipped=str(sum(result.skipped for result in self.targets)),
        )
        suite.extend([junit_case(result) for result in self.targets])
        ElementTree.indent(suite)
        return ElementTree.tostring(suite, encoding="unicode")

    def write(self, folder: Path) -> None:
        texts = (self.text(), json.dumps(asdict(self), indent=2), self.junit())
        for name, text in zip(FILES, texts, strict=True):
            (folder / name).write_text(text.rstrip() + "\n", encoding="utf-8")


def row(cells: list[str]) -> str:
    return cells[0].ljust(12) + "".join(cell.rjust(12) for cell in cells[1:])


def printable(text: str) -> str:
    """A crash can print anything, and XML has no way to write a control character."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def junit_case(result: Result) -> ElementTree.Element:
    case = ElementTree.Element(
        "testcase", classname="campaign", name=result.target, time=str(result.seconds)
    )
    if result.skipped:
        ElementTree.SubElement(case, "skipped")
    if result.findings:
        message = printable(result.findings[0].message)
        failure = ElementTree.SubElement(case, "failure", message=message)
        failure.text = "\n".join(finding.text() for finding in result.findings)
    return case
