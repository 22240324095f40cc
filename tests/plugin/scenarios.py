"""What test_torch.py runs, each in a process of its own: scenarios.py NAME."""

import ctypes
import gc
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path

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


def unsupported():
    use_allocator()
    tensor = block(1)
    for feature, call in (
        ("memory_summary", torch.cuda.memory_summary),
        ("MemPool", torch.cuda.MemPool),
        ("snapshot", torch.cuda.memory_snapshot),
        ("recordHistory", torch.cuda.memory._record_memory_history),
        ("reset_accumulated", torch.cuda.reset_accumulated_memory_stats),
        ("caching_allocator_enable", lambda: torch.cuda.memory.caching_allocator_enable(False)),
        ("settings", lambda: torch._C._accelerator_setAllocatorSettings("max_split_size_mb:64")),
        ("(?i)ipc", tensor.untyped_storage()._share_cuda_),
        ("getMemoryFraction", torch.cuda.get_per_process_memory_fraction),
    ):
        with check.assertRaisesRegex(RuntimeError, feature):
            call()


def active_bytes():
    use_allocator()
    kept, shared = block(2), block(6)
    shared.record_stream(torch.cuda.Stream())
    del shared
    stats = torch.cuda.memory_stats()
    check.assertEqual(stats["allocated_bytes.all.current"], kept.numel())
    check.assertEqual(stats["active_bytes.all.current"], 8 * MIB)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        block(32).zero_()
    # PyTorch's generator may keep a few bytes.
    stats = torch.accelerator.memory_stats()
    for key in ("allocated_bytes", "active_bytes"):
        check.assertEqual(
            (stats[f"{key}.all.current"] // MIB, stats[f"{key}.all.peak"] // MIB), (2, 34)
        )


def profiler_and_observers():
    use_allocator("limit:16MiB")
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: seen.append(figures[:3]))
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        kept = block(6)
        with check.assertRaises(torch.OutOfMemoryError):
            block(12)
    sizes = [event.device_memory_usage for event in profile.events() if event.name == "aten::empty"]
    check.assertEqual(sizes, [kept.numel(), 0])
    check.assertIn("[OutOfMemory]", [event.name for event in profile.events()])
    check.assertEqual((seen, torch.cuda.memory_stats()["num_ooms"]), ([(0, 12 * MIB, 16 * MIB)], 1))


def from_cpp(body):
    """A function of one number, compiled against PyTorch."""
    home = Path(torch.__file__).parent
    runtime = [*home.parent.glob("nvidia/*/include"), "/usr/local/cuda/include"]
    source = "#include <c10/cuda/CUDACachingAllocator.h>\nusing namespace c10::cuda;\n"
    source += f'extern "C" size_t call(size_t number) {{ {body} }}'
    with tempfile.TemporaryDirectory() as folder:
        command = ["c++", "-std=c++20", "-shared", "-fPIC", "-o", f"{folder}/call.so", "-xc++", "-"]
        command += [f"-I{path}" for path in (home / "include", *runtime)]
        command += [f"-L{home}/lib", "-lc10_cuda", "-lc10"]
        subprocess.run(command, input=source.encode(), check=True)
        call = ctypes.CDLL(f"{folder}/call.so").call
    call.restype, call.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
    return call


def calls_from_cpp():
    use_allocator("limit:64MiB")
    call = from_cpp("""
        if (number == 0) return CUDACachingAllocator::cacheInfo(0, &number), number;
        CUDAStream usual = getCurrentCUDAStream();
        setCurrentCUDAStream(getStreamFromExternal(reinterpret_cast<cudaStream_t>(number), 0));
        CUDACachingAllocator::raw_delete(CUDACachingAllocator::raw_alloc(4 << 20));
        return setCurrentCUDAStream(usual), 0;
    """)
    kept = block(10)
    check.assertEqual(call(0), 64 * MIB - kept.numel())
    handle = ctypes.c_void_p()
    cuda("cuStreamCreate", ctypes.byref(handle), 1)
    call(handle.value)
    cuda("cuStreamDestroy_v2", handle)
    check.assertEqual(reserved_after_emptying(), kept.numel())


def cudnn_benchmark():
    use_allocator()
    layer, images = torch.nn.Conv2d(16, 32, 3).cuda(), torch.randn(8, 16, 64, 64, device="cuda")
    plain = layer(images)
    torch.backends.cudnn.benchmark = True
    torch.testing.assert_close(layer(images[:4]), plain[:4], atol=1e-2, rtol=1e-2)


def memory_for_nccl():
    use_allocator()
    tensor, handle, properties = block(2), ctypes.c_uint64(), (ctypes.c_uint8 * 32)()
    cuda("cuMemRetainAllocationHandle", ctypes.byref(handle), ctypes.c_void_p(tensor.data_ptr()))
    cuda("cuMemGetAllocationPropertiesFromHandle", properties, handle)
    cuda("cuMemRelease", handle)
    has_rdma = ctypes.c_int()
    cuda("cuDeviceGetAttribute", ctypes.byref(has_rdma), 110, 0)
    check.assertEqual((properties[4] & 1, properties[25]), (1, has_rdma.value))


def stream_of_another_device():
    use_allocator()
    if torch.cuda.device_count() < 2:
        sys.exit(77)
    for stream in (torch.cuda.Stream(1), torch.cuda.default_stream(1)):
        for _ in range(20):
            tensor = block(10)
            tensor.record_stream(stream)
            del tensor
            check.assertGreater(torch.cuda.memory_stats(0)["active_bytes.all.current"], 0)
            stream.synchronize()
        check.assertLessEqual(torch.cuda.max_memory_reserved(0), 30 * MIB)
        check.assertEqual(reserved_after_emptying(), 0)
    tensor, side = block(1), torch.cuda.Stream(1)
    with torch.cuda.device(1), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=side):
        check.assertRaisesRegex((RuntimeError, ValueError), "captured", tensor.record_stream, side)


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


def failed_captures_share_a_pool():
    use_allocator()
    first = torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        block(32).zero_()
    second, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        second.capture_begin(pool=first.pool())
    # On the wrong stream it is refused, and the capture goes on.
    check.assertRaises(RuntimeError, second.capture_end)
    with torch.cuda.stream(stream):
        block(1)
        check.assertRaises(RuntimeError, stream.synchronize)
        check.assertRaises(RuntimeError, second.capture_end)
    del second
    check.assertGreaterEqual(reserved_after_emptying(), 32 * MIB)
    del first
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
