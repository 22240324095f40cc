"""Graphs, sleep, resizing, sharing, peers, pool scopes and settings.

Each wrong allocator is examples/subjects/everything.py with one mistake.
"""

import unittest

from command import IS_SANITIZED, ROOT, CommandTest

EVERYTHING = (ROOT / "examples/subjects/everything.py").read_text()
KEPT_BY_GRAPH = "block.pool not in graph_pools.values() and settle(block)"
ROLLBACK = "    for piece in missing:\n        unback(piece)\n"
GROWN = "        block.reservations += more.reservations\n"
IMPORT_FAILED = "    if not is_whole:\n"
# Gives each block new memory, even one of a graph. Its first address stays its token.
COMPACTION = """
def address(pointer): return live[pointer].address

def compact(device):
    for pointer, old in live.items():
        live[pointer] = new = Block(device, old.pool, streams=old.streams)
        assert create(new, old.size) and settle(old)
        assert ok("cuMemcpyDtoDAsync_v2", new.address, old.address, old.size, 0)
        assert ok("cuStreamSynchronize", 0)
        cached.append(old)

"""
# The start of the id that must be found, and pairs of a right text and a wrong one.
MISTAKES = {
    "trim takes a graph's memory": ("graph.unmapped", KEPT_BY_GRAPH, "settle(block)"),
    "a graph's memory serves others": (
        "graph.reused",
        "(block.size, block.device, block.pool) == (size, device, pool)",
        "(block.size, block.device) == (size, device) and block.pool[0] in (pool[0], 'graph')",
    ),
    "a request in a capture waits": ("legal-calls", "not state.capture and all(", "all("),
    "frees in a capture pile up": (
        "no-leak",
        "    cached.append(live.pop(pointer))\n",
        "    if len((block := live.pop(pointer)).streams) > 1 and state.capture:\n"
        "        return piled.append(block)\n    cached.append(block)\n",
        "(*live.values(), *cached, *debts)",
        "(*live.values(), *cached, *debts, *piled)",
        "debts: list",
        "piled = []\ndebts: list",
    ),
    "sleep keeps the memory": (
        "asleep.held",
        "sum(not unback(piece) for _, piece in pieces_on(device))",
        "sum(not unback(piece) for _, piece in pieces_on(device)[1:])",
    ),
    "a wake is not rolled back": ("asleep.taken", ROLLBACK, ""),
    "a wake forgets a block": (
        "asleep.lost",
        "for block, piece in pieces_on(device)):",
        "for block, piece in pieces_on(device)[:2]):",
    ),
    "a wake fails for no reason": (
        "asleep.stuck",
        "    if all(back(block, piece) for block,",
        "    if len(missing) < 2 and all(back(block, piece) for block,",
    ),
    "sleep promises the contents": (
        "contents",
        "def limits(",
        "def claims(): return 'sleep-keeps-contents'\ndef limits(",
    ),
    "what is asleep is unmapped again": (
        "legal-calls.cuMemUnmap",
        "if piece.is_mapped and not ok(",
        "if (piece.is_mapped or not piece.handle) and not ok(",
    ),
    "two reservations are freed as one": (
        "legal-calls.cuMemAddressFree",
        GROWN,
        "        block.reservations = [(pointer, rounded(size))]\n",
    ),
    "a failed import unmaps everything": (
        "legal-calls.cuMemUnmap",
        IMPORT_FAILED,
        IMPORT_FAILED + "        if block.reservations: ok('cuMemUnmap', *block.reservations[0])\n",
    ),
    "a failed import leaks descriptors": (
        ("no-leak", "stats.reserved"),
        "        os.close(descriptor)\n",
        "            os.close(descriptor)\n",
    ),
    "each import reserves the device": (
        "no-leak.imports",
        "reserve(block, sum(part for _, part in parts))",
        "reserve(block, 1 << 38)",
    ),
    "an import is backed by new memory": (
        "accessible.import",
        "part, memory.value))\n",
        "part))\n            debts.append(Block(device, is_import=True, "
        "pieces=[Piece(0, part, memory.value)]))\n",
        " if not block.is_import for",
        " if block.reservations or not block.is_import for",
    ),
    "a peer is given no access": (
        "accessible",
        "{block.device, *users[block.device]}",
        "{block.device}",
    ),
    "a peer's work is not waited for": (
        "ordered",
        "    live[max(each for each in live if each <= pointer)].streams.add(stream)",
        "    block, context = live[max(each for each in live if each <= pointer)], c_uint64()\n"
        "    ok('cuStreamGetCtx', stream, byref(context))\n"
        "    own = c_uint64()\n    ok('cuDevicePrimaryCtxRetain', byref(own), block.device)\n"
        "    if own.value == context.value: block.streams.add(stream)",
    ),
    "a deleted pool still lends": (
        "failure-atomic",
        '        lenders.remove(("private", pool))',
        "        pass",
    ),
    "the outer scope serves": (
        "disjoint.scope",
        "[DEFAULT, *scopes[device]][-1]",
        "[*scopes[device], DEFAULT][0]",
    ),
    "a setting has no value": (
        "failure-atomic",
        'key, _, value = text.partition(":")',
        'assert ":" in text\n    key, _, value = text.partition(":")',
    ),
    "a destroyed stream is used": ("legal-calls", "block.streams.discard(stream)", "pass"),
}


class Operations(CommandTest):
    def subject(self, *pairs):
        text = EVERYTHING
        for right, wrong in zip(pairs[::2], pairs[1::2], strict=True):
            self.assertEqual(text.count(right), 1, right)
            text = text.replace(right, wrong)
        (self.folder / "pool.py").write_text(text)
        return "python:pool.py"

    def test_the_example_is_silent_and_every_new_check_judges_it(self):
        report = self.json("check", self.subject(), "--seed", 1, "--programs", 100)
        self.assertEqual(report["findings"], [])
        self.assertTrue(report["judged"]["graph"] and report["judged"]["asleep"])

    @unittest.skipIf(IS_SANITIZED, "too slow under the sanitizers; ci/release-tests.sh runs it")
    def test_each_mistake_is_found_from_no_program(self):
        for name, (wanted, *pairs) in MISTAKES.items():

            def matching(paths, wanted=wanted):
                return [path for path in paths if path.name.startswith(wanted)]

            with self.subTest(name):
                programs = self.check_until(matching, self.subject(*pairs))
                self.assertTrue(matching(programs), programs)
                self.vmmref(
                    "replay", matching(programs)[0], "--subject", "python:pool.py", status=1
                )

    def test_a_block_may_move_only_once_its_graph_is_released(self):
        subject = self.subject("def limits(", COMPACTION + "def limits(")
        body = "capture 1\nalloc a 1MiB\nend-capture\n{}compact\n"
        self.vmmref("replay", self.program(body.format("release-graph 1\n")), "--subject", subject)
        report = self.json("replay", self.program(body.format("")), "--subject", subject, status=1)
        self.assertEqual(
            [(each["invariant"], each["message"]) for each in report["violations"]],
            [("graph", "block a of graph 1 was moved")],
        )

    def test_memory_that_neither_an_import_nor_its_origin_can_release_is_excused_once(self):
        body = "alloc a 2MiB\nalloc b 2MiB\nshare a\n"
        body += "fail cuMemRelease 1+\nunshare a\nfree a\ntrim\n"
        replay = ("replay", self.program(body), "--subject")
        report = self.json(*replay, self.subject())
        self.assertEqual(report["faults_fired"], 3)
        self.assertEqual(
            [(each["call"], each["most_bytes"]) for each in report["excused"]],
            [("cuMemRelease", 2 << 20)],
        )
        # This one keeps a for good, and b too. A second excuse would hide b.
        leaky = self.subject(
            "        debts.append(block)\n",
            "        pass\n",
            "    cached.append(live.pop(pointer))\n",
            "    block = live.pop(pointer)\n    if live: cached.append(block)\n",
        )
        violations = self.json(*replay, leaky, status=1)["violations"]
        [leak] = [each for each in violations if each["invariant"] == "no-leak"]
        self.assertIn(f"still holds {2 << 20} bytes", leak["message"])

    def test_a_subject_without_them_has_them_skipped(self):
        out, _ = self.vmmref(
            "check", f"python:{ROOT}/examples/subjects/buckets.py", "--programs", 40
        )
        for function in ("capture_begin", "sleep", "share_export", "pool_begin", "configure"):
            self.assertIn(f"(the subject has no vmmref_subject_{function})", out)
