"""snapshot_on_oom with the real PyTorch."""

import importlib
import pickle
import tempfile
import unittest
from pathlib import Path

import vmmref


class RealOom(unittest.TestCase):
    def setUp(self):
        try:
            self.torch = importlib.import_module("torch")
        except (ImportError, OSError):
            self.skipTest("needs PyTorch and a GPU")
        if not self.torch.cuda.is_available():
            self.skipTest("needs PyTorch and a GPU")

    def fail_with_a_live_tensor(self):
        live = self.torch.empty(48 << 20, dtype=self.torch.uint8, device="cuda")
        return live, self.torch.empty(1 << 40, dtype=self.torch.uint8, device="cuda")

    def test_a_caught_oom_is_saved_as_it_happens_and_explained(self):
        with tempfile.TemporaryDirectory() as folder:
            with vmmref.snapshot_on_oom(Path(folder) / "oom.pickle") as snapshot:
                self.assertRaises(self.torch.cuda.OutOfMemoryError, self.fail_with_a_live_tensor)
            self.assertFalse(self.torch._C._cuda_isHistoryEnabled())
            saved = pickle.loads(snapshot.path.read_bytes())
            last = saved["device_traces"][0][-1]
            self.assertEqual((last["action"], last["size"]), ("oom", 1 << 40))
            self.assertEqual(sum(each["allocated_size"] for each in saved["segments"]), 48 << 20)
            self.assertEqual(vmmref.explain(snapshot.path, torch=False)["verdict"], "capacity")
