"""What test_torch.py runs, each in a process of its own: scenarios.py NAME."""

import ctypes
import gc
import sys
import threading
import unittest

import torch
from vmmref.torch_allocator import use_allocator

MIB = 1 << 20
# About 0.3 s, in which the host goes on.
DELAY_CYCLES = 600_000_000
check = unittest.TestCase()


def block(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def cuda(name, *arguments):
    check.assertEqual(ctypes.CDLL("libcuda.so.1")[name](*arguments), 0, name)


def reserved_after_emptying():
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


def misuse():
    with check.assertRaisesRegex(ValueError, "no_such_key"):
        use_allocator("no_such_key:1")
    use_allocator()
    with check.assertRaisesRegex(RuntimeError, "once"):
        use_allocator()
    with check.assertRaisesRegex(RuntimeError, "per_process_memory_fraction"):
        torch.cuda.set_per_process_memory_fraction(0.5)


def statistics():
    use_allocator("segment_size_mb:8")
    kept, freed, nothing = block(3), block(6), block(0)
    nothing.record_stream(torch.cuda.Stream())
    del freed, nothing
    check.assertEqual(torch.cuda.memory_allocated(), kept.numel())
    check.assertEqual(torch.cuda.max_memory_allocated(), 9 * MIB)
    check.assertEqual(torch.accelerator.memory_reserved(), 16 * MIB)
    check.assertEqual(reserved_after_emptying(), 8 * MIB)
    torch.cuda.reset_peak_memory_stats()
    check.assertEqual(torch.cuda.max_memory_reserved(), 8 * MIB)


def out_of_memory():
    use_allocator("limit:16MiB")
    kept = block(10)
    with check.assertRaisesRegex(torch.OutOfMemoryError, r"(?s)cannot allocate 8.00 MiB.*tried:"):
        block(8)
    with check.assertRaises(torch.OutOfMemoryError):
        block(1 << 40)
    del kept
    block(16)


def thread_without_a_context():
    use_allocator()
    block(1)
    made = []
    thread = threading.Thread(target=lambda: made.append(block(64)))
    thread.start()
    thread.join()
    check.assertEqual(torch.cuda.memory_allocated(), 64 * MIB)


def destroyed_stream():
    use_allocator()
    block(1)
    for wrap in (torch.cuda.ExternalStream, torch.cuda.get_stream_from_external):
        handle = ctypes.c_void_p()
        cuda("cuStreamCreate", ctypes.byref(handle), 1)
        with torch.cuda.stream(wrap(handle.value)):
            tensor = block(4)
        cuda("cuStreamDestroy_v2", handle)
        del tensor
        block(32)
        check.assertEqual(reserved_after_emptying(), 0)


def exit_with_live_tensors():
    use_allocator("usage_log:True")
    sys.kept = [block(2)]
    sys.kept.append(sys.kept)


def peers():
    use_allocator()
    if torch.cuda.device_count() < 2 or not torch.cuda.can_device_access_peer(0, 1):
        sys.exit(77)
    # The first is mapped before the second device is in use.
    tensors = [torch.empty(MIB, device=f"cuda:{device}") for device in (0, 1, 0)]
    for tensor in tensors:
        flags, peer = ctypes.c_uint64(), (ctypes.c_int * 2)(1, 1 - tensor.device.index)
        cuda("cuMemGetAccess", ctypes.byref(flags), peer, ctypes.c_uint64(tensor.data_ptr()))
        check.assertEqual(flags.value, 3)
    tensors[0].copy_(torch.full((MIB,), 6.0))
    check.assertEqual(tensors[2].copy_(tensors[1].copy_(tensors[0])).cpu().unique().tolist(), [6])


def record_stream():
    use_allocator()
    side = torch.cuda.Stream()

    def late_read(declared):
        source, copy = block(8).fill_(1), block(8)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(DELAY_CYCLES)
            copy.copy_(source)
        if declared:
            source.record_stream(side)
        del source
        block(8).fill_(2)
        torch.cuda.synchronize()
        return copy.max().item()

    check.assertEqual(late_read(declared=True), 1)
    # The race is real: without the declaration the block is overwritten.
    check.assertEqual(late_read(declared=False), 2)


def full_device():
    use_allocator("segment_size_mb:128")
    kept = block(1).fill_(7)
    hoard = []
    with check.assertRaisesRegex(torch.OutOfMemoryError, "device: "):
        while True:
            hoard.append(block(1024))
    del hoard[::2]
    wide = block(4096)
    check.assertGreater(torch.cuda.memory_stats()["num_remaps"], 0)
    check.assertEqual((wide.fill_(3)[-1].item(), kept[0].item()), (3, 7))


def graph_keeps_its_memory():
    use_allocator()
    side = torch.cuda.Stream()
    x, offset = torch.zeros(MIB, device="cuda"), torch.full((MIB,), 5.0, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x + offset
        del offset
        for _ in range(50):
            y = y + 1
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            z = y * 2
        y.record_stream(side)
        del y
        torch.cuda.current_stream().wait_stream(side)
        torch.cuda.empty_cache()
    check.assertLessEqual(reserved_after_emptying(), 24 * MIB)
    bystanders = [torch.full((MIB,), -1.0, device="cuda") for _ in range(16)]
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        check.assertEqual(z.unique().tolist(), [2 * (value + 55)])
    check.assertTrue(all((each == -1).all() for each in bystanders))
    del graph, x, z, bystanders
    # PyTorch's generator may keep a few bytes.
    check.assertLessEqual(reserved_after_emptying(), 2 * MIB)


def graphed_training():
    use_allocator()

    def train(graphed):
        torch.manual_seed(0)
        layers = [torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 8)]
        model = torch.nn.Sequential(*layers).cuda()
        batches = torch.randn(5, 64, 256, device="cuda")
        if graphed:
            model = torch.cuda.make_graphed_callables(model, (batches[0].clone(),))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in batches:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            torch.cuda.empty_cache()
        return list(model.parameters())

    torch.testing.assert_close(train(graphed=True), train(graphed=False), rtol=0, atol=0)


def work_beside_a_capture():
    use_allocator()
    x = torch.ones(MIB, device="cuda")
    graph, stream, other = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.cuda.Stream()
    sizes = []

    def churn():
        with torch.cuda.stream(other):
            sizes.extend(block(mib).numel() for mib in range(1, 9))
        torch.cuda.empty_cache()

    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)
        block(2)
        graph.capture_begin()
        y = x + 1
        thread = threading.Thread(target=churn)
        thread.start()
        thread.join()
        y = y + 1
        graph.capture_end()
    graph.replay()
    check.assertEqual((y.unique().tolist(), len(sizes)), ([3], 8))


def out_of_memory_in_a_capture():
    use_allocator("limit:32MiB")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        block(8)
        with check.assertRaisesRegex(torch.OutOfMemoryError, "8.00 MiB is free in the private"):
            block(30)
        y = block(8).fill_(4)
    graph.replay()
    check.assertEqual(y[-1].item(), 4)


def failed_capture():
    use_allocator()
    with check.assertRaises(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
        block(8).fill_(1)[0].item()
    block(64)
    check.assertLessEqual(reserved_after_emptying(), 2 * MIB)


def foreign_capture():
    use_allocator()
    stream = torch.cuda.Stream()
    handle = ctypes.c_void_p(stream.cuda_stream)
    with torch.cuda.stream(stream):
        block(1)
    cuda("cuStreamBeginCapture_v2", handle, 0)
    with torch.cuda.stream(stream), check.assertRaisesRegex(RuntimeError, "PyTorch did not begin"):
        block(1)
    block(64)
    cuda("cuStreamEndCapture", handle, ctypes.byref(ctypes.c_void_p()))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
