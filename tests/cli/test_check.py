from xml.etree import ElementTree

from command import PROGRAMS, CommandTest


class Check(CommandTest):
    def test_the_reference_has_no_findings(self):
        result = self.json("check", "reference", "--programs", 200, "--seed", 5, "--junit", "r.xml")
        self.assertEqual((result["findings"], result["seed"]), ([], 5))
        self.assertGreater(result["operations"], 100)
        self.assertEqual(ElementTree.parse(self.folder / "r.xml").getroot().get("failures"), "0")
        self.assertEqual([path.name for path in self.folder.iterdir()], ["r.xml"])

    def test_a_sweep_of_one_program_runs_to_its_end(self):
        program = PROGRAMS / "oom-after-compaction.vmm"
        result = self.json("check", "reference", "--sweep", program, "--seconds", 600)
        self.assertGreater(result["programs"], 100)
        self.assertLess(result["seconds"], 600)

    def test_bad_arguments_are_refused_before_the_search(self):
        (self.folder / "file").touch()
        self.assertIn("not a folder", self.refused("check", "reference", "--out", "file/x"))
        self.assertIn("not a folder", self.refused("check", "reference", "--junit", "no/r.xml"))
        self.assertIn("alignment", self.refused("check", "reference", "--config", "alignment:3"))

    def test_shrinking_a_sound_program_writes_nothing(self):
        self.assertIn("nothing", self.refused("shrink", self.program("alloc a 1"), "-o", "out"))
        self.assertFalse((self.folder / "out").exists())
