"""The jobs that torch_allocators.py measures: one small Llama with random weights, in bfloat16.

A job is the same at every run: its weights, inputs and lengths come from the seed.
"""

import hashlib
import importlib
import os
import random
from typing import Any

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
torch: Any = importlib.import_module("torch")
llama: Any = importlib.import_module("transformers.models.llama.modeling_llama")

MODEL = {
    "vocab_size": 32000,
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
}


def make_deterministic() -> None:
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    # cuDNN's attention compiles a plan for each new length, which would drown everything else.
    torch.backends.cuda.enable_cudnn_sdp(False)


class Job:
    batch: int
    lengths: range
    inputs_per_pass: int
    steps_per_input = 1

    def __init__(self, seed: int = 0) -> None:
        torch.manual_seed(seed)
        with torch.device("cuda"):
            self.model = llama.LlamaForCausalLM._from_config(
                llama.LlamaConfig(**MODEL), dtype=torch.bfloat16
            )
        lengths = random.Random(0).sample(self.lengths, self.inputs_per_pass)
        self.inputs = [torch.randint(MODEL["vocab_size"], (self.batch, n)) for n in lengths]
        self.steps = self.inputs_per_pass * self.steps_per_input

    def run_pass(self) -> list[Any]:
        """Goes once through the inputs, and gives the tensors that are its result."""
        raise NotImplementedError


class Training(Job):
    """A step is forward, backward and AdamW. The result is every loss and weight."""

    batch, lengths, inputs_per_pass = 8, range(128, 1025), 12

    def __init__(self, seed: int = 0) -> None:
        super().__init__(seed)
        self.optimizer = torch.optim.AdamW(self.model.train().parameters(), lr=1e-4)

    def run_pass(self) -> list[Any]:
        losses = [self.step(tokens.cuda()) for tokens in self.inputs]
        return [*losses, *self.model.parameters()]

    def step(self, tokens: Any) -> Any:
        loss = self.model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


class Generation(Job):
    """A step is one greedy token, with its share of the prompt's cost. The result is every token
    and each prompt's last logits."""

    batch, lengths, inputs_per_pass, steps_per_input = 32, range(128, 1025), 4, 12

    def run_pass(self) -> list[Any]:
        return [each for prompt in self.inputs for each in self.answer(prompt.cuda())]

    def answer(self, prompt: Any) -> list[Any]:
        output = self.model.eval().generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=self.steps_per_input,
            do_sample=False,
            eos_token_id=None,
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
        return [output.sequences.cpu(), output.logits[-1].cpu()]


JOBS: dict[str, type[Job]] = {"training": Training, "generation": Generation}


def digest(tensors: list[Any]) -> str:
    hashed = hashlib.sha256()
    for tensor in tensors:
        copy = tensor.detach().cpu().reshape(-1)
        if not copy.isfinite().all():
            raise ArithmeticError("a result is not finite, so comparing it would prove nothing")
        hashed.update(copy.view(torch.uint8).numpy())
    return hashed.hexdigest()[:16]
