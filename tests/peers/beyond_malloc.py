"""Graphs, a MemPool and a shared tensor in the whole of PyTorch. It prints the MiB reserved."""

import torch

MIB = 1 << 20


def empty(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def show(what):
    torch.cuda.empty_cache()
    print(what, torch.cuda.memory_reserved() // MIB, flush=True)


def receive(inbox, outbox):
    tensor = inbox.get()
    size = tensor.numel() // MIB
    del tensor
    outbox.put(size)


def main():
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        empty(40).zero_()
    with torch.cuda.graph(second, pool=first.pool()):
        empty(40).zero_()
    first.replay()
    second.replay()
    torch.cuda.synchronize()
    show("graphs")
    del first, second
    show("released")

    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        empty(60)
    show("pool")
    del pool
    show("deleted")

    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    other = context.Process(target=receive, args=(outbox, inbox))
    other.start()
    tensor = empty(20)
    outbox.put(tensor)
    print("received", inbox.get(timeout=100))
    other.join()
    del tensor
    torch.cuda.ipc_collect()
    show("shared")


if __name__ == "__main__":
    main()
