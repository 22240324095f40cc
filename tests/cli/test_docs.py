import re

from command import ROOT, CommandTest


class Docs(CommandTest):
    def test_every_program_that_they_show_passes(self):
        pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
        text = "".join(page.read_text() for page in pages)
        programs = re.findall(r"```\n(vmmref-program .*?)```", text, re.DOTALL)
        self.assertGreaterEqual(len(programs), 2)
        for program in programs:
            self.vmmref("replay", "-", stdin=program.encode())

    def test_the_readme_shows_what_the_demo_prints(self):
        (self.folder / "traces").symlink_to(ROOT / "traces")
        command = (ROOT / "ci" / "demo.sh").read_text().splitlines()[-1].split()
        self.assertIn(self.vmmref(*command[1:])[0], (ROOT / "README.md").read_text())
