import pickle
import re
from xml.etree import ElementTree

from command import TRACES, CommandTest
from jobs import Job
from snapshots import MIB, snapshot

HOSTILE = "</title></style><script>alert(1)</script>\"'&amp;<img src=//x>"
TAGS = {
    *("html", "head", "meta", "title", "style", "body", "h1", "h2", "h3", "p", "span", "div"),
    *("ul", "ol", "li", "b", "i", "pre", "table", "tr", "th", "td"),
    *("svg", "g", "rect", "path", "line", "text"),
}


def chart(page, label):
    return page.find(f".//svg[@aria-label='{label}']")


def width(svg, style):
    return sum(float(rect.get("width")[:-1]) for rect in svg.findall(f"rect[@class='{style}']"))


class Html(CommandTest):
    def page(self, source, *flags, name="trace.pickle"):
        """Also checks that it is well-formed, runs nothing and fetches nothing."""
        if isinstance(source, dict):
            (self.folder / name).write_bytes(pickle.dumps(source))
            source = name
        self.vmmref("explain", source, "--no-torch", "--html", "page.html", *flags)
        self.text = (self.folder / "page.html").read_text()
        page = ElementTree.fromstring(self.text)
        self.assertLessEqual({element.tag for element in page.iter()}, TAGS)
        for element in page.iter():
            for key, value in element.items():
                self.assertNotRegex(key, "^on|href|src|^style")
                self.assertNotRegex(value, r"\b(nan|inf)")
        self.assertNotRegex(page.findtext("head/style"), r"url\(|@import")
        return page

    def test_a_real_oom_has_the_verdict_first_and_then_each_part(self):
        page = self.page(TRACES / "gpt2_full.native.pickle.gz")
        self.assertEqual(page.findtext("body/p/span"), "fragmentation")
        self.assertEqual([part.tag for part in page.find("body")][:4], ["p", "h1", "p", "ul"])
        timeline = chart(page, "Memory over time")
        self.assertEqual(
            [path.get("class") for path in timeline.iter("path")], ["reserved", "live"]
        )
        self.assertIsNotNone(timeline.find("line[@class='limit']"))
        self.assertIn("1.14 GiB requested", timeline.findtext("g[@class='oom']/title"))
        # Few events follow the OOM.
        self.assertGreater(float(timeline.find("g[@class='oom']/line").get("x1")[:-1]), 99)
        self.assertGreaterEqual(len(page.findall(".//div[@class='if']")), 2)
        self.assertLess(len(self.text), 300_000)

    def test_the_request_the_holes_and_the_map_share_one_scale(self):
        page = self.page(snapshot([-30 * MIB, 2 * MIB, -30 * MIB, 50 * MIB], 40 * MIB))
        per_mib = width(chart(page, "The request"), "request") / 40
        layout = chart(page, "The address map")
        self.assertAlmostEqual(width(chart(page, "The holes, by size"), "hole"), 60 * per_mib, 1)
        self.assertAlmostEqual(width(layout, "hole"), 60 * per_mib, 1)
        self.assertAlmostEqual(width(layout, "live"), 50 * per_mib, 1)
        self.assertAlmostEqual(width(layout, "live pin"), 2 * per_mib, 1)
        (pin,) = layout.findall("svg[@class='pin']/title")
        self.assertRegex(pin.text, r"(?s)Beside 60.00 MiB free: 2.00 MiB live.*train.py")

    def test_names_from_the_file_stay_text(self):
        name = '<b onload="x">&\'.json'
        source = snapshot([2 * MIB, -30 * MIB], 40 * MIB, HOSTILE.replace("/", "|") + "\x1b\u202e")
        source["segments"][0]["blocks"][0]["frames"][0]["name"] = HOSTILE
        source["device_traces"][0].insert(0, {"action": "<script>"})
        text = "".join(self.page(source, name=name).itertext())
        for expected in (name, "<script>alert(1)", "'<script>'"):
            self.assertIn(expected, text)
        self.assertIsNone(re.search("[\x1b\u202e]", text))

    def test_a_browser_shows_each_part_and_the_files_text_as_text(self):
        job, place = Job(), HOSTILE.replace(" ", "") + ".py:1 f"
        self.page(job.go_on().snapshot(), name="early.pickle")
        scratch = job.oom(9000, 0).segment(20)
        for _ in range(8):
            job.alloc(64, place)
            job.free(job.alloc(20, "job.py:2 f", within=scratch))
        self.page(job.oom(64, 0, place).snapshot(), "early.pickle")
        dom = self.in_browser("page.html")
        self.assertNotRegex(dom, "<(script|img)")
        for heading in (
            "What to do",
            "stack",
            "Where the memory was",
            "What grows",
            "differ",
            "Other OOMs",
        ):
            self.assertRegex(dom, f"<h2>[^<]*{heading}")
        self.assertIn("<b>&lt;/title&gt;&lt;/style&gt;&lt;script&gt;alert(1)", dom)

    def test_many_small_blocks_are_merged_and_keep_their_length(self):
        page = self.page(snapshot([512, -512] * 8192, 2 * MIB))
        shapes = chart(page, "The address map").findall("rect[@class='live many']")
        self.assertLess(len(shapes), 3000)
        counts = [re.search(r"(\d+) live", shape.findtext("title"))[1] for shape in shapes]
        self.assertAlmostEqual(sum(map(int, counts)), 8192, delta=100)
        self.assertLess(len(self.text), 1_000_000)

    def test_an_empty_trace_and_an_absurd_request_give_a_page(self):
        page = self.page({"segments": [], "device_traces": []})
        self.assertEqual(page.findtext("body/p/span"), "no-oom")
        self.page(snapshot([2 * MIB], 1 << 62))
        self.assertIn("longer than a row", self.text)
