import re

from command import ROOT, CommandTest
from pages import PAGES, TEXT, run_examples


class Docs(CommandTest):
    def test_every_program_that_they_show_passes(self):
        programs = re.findall(r"```\n(vmmref-program .*?)```", TEXT, re.DOTALL)
        self.assertGreaterEqual(len(programs), 2)
        for program in programs:
            self.vmmref("replay", "-", stdin=program.encode())

    def test_the_commands_print_what_is_shown(self):
        run_examples(self, needing_torch=False)

    def test_they_show_what_the_demo_runs(self):
        for line in (ROOT / "ci" / "demo.sh").read_text().splitlines()[-2:]:
            self.assertIn(f"$ vmmref {line.split(' ', 1)[1]}\n", TEXT)

    def test_every_flag_that_they_name_exists(self):
        uses = re.findall(r"vmmref (replay|check|compare|explain|shrink|run) ([^`\n]*)", TEXT)
        helps = {command: self.vmmref(command, "--help")[0] for command in dict(uses)}
        for command, rest in uses:
            for flag in re.findall(r"--[a-z][a-z-]*", rest.split(" -- ")[0]):
                self.assertRegex(helps[command], rf"{flag}\b", command)

    def test_every_link_leads_somewhere_and_the_readme_lists_every_page(self):
        for page in PAGES:
            self.assertTrue(page == PAGES[0] or f"docs/{page.name}" in PAGES[0].read_text(), page)
            prose = re.sub(r"(?s)```.*?```", "", page.read_text())
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), f"{page.name}: {path}")
                if anchor:
                    titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                    slugs = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                    self.assertIn(anchor, slugs, f"{page.name}: {path}")
