"""Includes point up the list of layers in docs/architecture.md, and never down."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "src"


def layers(folder="src/"):
    table = (ROOT / "docs/architecture.md").read_text().split(f"| Folder in `{folder}`")[1]
    rows = table.split("\n\n")[0].splitlines()[2:]
    return [name for row in rows for name in re.findall(r"`(\w+)/`", row.split("|")[1])]


def includes(folder):
    for file in [*folder.rglob("*.h"), *folder.rglob("*.cpp")]:
        for name in re.findall(r'^#include ["<](.*)[">]', file.read_text(), re.MULTILINE):
            yield file.relative_to(ROOT), name


class Layers(unittest.TestCase):
    def test_every_folder_is_a_layer_and_includes_only_from_those_above(self):
        order = layers()
        self.assertCountEqual(order, [path.name for path in SOURCES.iterdir() if path.is_dir()])
        for place, layer in enumerate(order):
            for file, name in includes(SOURCES / layer):
                self.assertNotIn(name.split("/")[0], order[place + 1 :], f"{file} includes {name}")

    def test_the_folders_of_the_oracle_are_layers_too(self):
        oracle, order = SOURCES / "oracle", layers("src/oracle/")
        self.assertCountEqual(order, [path.name for path in oracle.iterdir() if path.is_dir()])
        for place, layer in enumerate(order):
            below = tuple(f"oracle/{each}/" for each in order[place + 1 :])
            for file, name in includes(oracle / layer):
                self.assertFalse(name.startswith(below), f"{file} includes {name}")

    def test_the_allocator_knows_only_the_driver_interface_and_the_standard_library(self):
        public = "allocator|config|driver|fault|oom_report|snapshot|stats|status|text"
        for file, name in includes(SOURCES / "allocator"):
            self.assertRegex(name, rf"^(\w+|allocator/\w+\.h|vmmref/({public})\.h)$", file)

    def test_no_two_files_define_one_type(self):
        """The linker would silently mix their members."""
        homes = {}
        for file in [*SOURCES.rglob("*.h"), *SOURCES.rglob("*.cpp"), *ROOT.glob("include/*/*.h")]:
            scope = []
            for line in file.read_text().splitlines():
                if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
                    scope.append(opened[1])
                elif line.startswith("}  // namespace"):
                    scope.pop()
                elif (found := re.match(r"(?:class|struct) (\w+)(?: final)? [:{]", line)) and all(
                    scope
                ):
                    name = "::".join([*scope, found[1]])
                    self.assertEqual(homes.setdefault(name, file), file, name)

    def test_no_folder_has_25_files_side_by_side(self):
        for folder in [*SOURCES.rglob("*/"), ROOT / "include/vmmref"]:
            self.assertLess(sum(path.is_file() for path in folder.glob("*")), 25, folder)

    def test_public_headers_include_no_private_one(self):
        for file, name in includes(ROOT / "include"):
            self.assertNotIn(name.split("/")[0], layers(), f"{file} includes {name}")
