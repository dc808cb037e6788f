"""Records the example trace: `python record.py decode-h100.json.gz`. It needs PyTorch and a GPU."""

import gzip
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, record_function

WIDTH = 1024
HEADS = 16
CONTEXT = 512
LAYERS = 4
STEPS = 4


class Block(nn.Module):
    """One transformer layer for one new token, over a KV cache of random values."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 8 * WIDTH, bias=False)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)
        self.register_buffer("cache", torch.randn(2, 1, HEADS, CONTEXT, WIDTH // HEADS))

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        query = self.query(rms_norm(state)).view(1, HEADS, 1, -1)
        state = state + self.out(nn.functional.scaled_dot_product_attention(query, *self.cache).reshape(1, WIDTH))
        gate, up = self.up(rms_norm(state)).chunk(2, dim=-1)
        return state + self.down(nn.functional.silu(gate) * up)


def rms_norm(state: torch.Tensor) -> torch.Tensor:
    return state * torch.rsqrt(state.pow(2).mean(-1, keepdim=True) + 1e-6)


def decoder() -> Callable[[], torch.Tensor]:
    torch.manual_seed(0)
    model = nn.Sequential(*(Block() for _ in range(LAYERS))).to("cuda", torch.bfloat16).requires_grad_(False)
    token = torch.randn(1, WIDTH, device="cuda", dtype=torch.bfloat16)
    return lambda: model(token)


def record(step: Callable[[], object], target: Path) -> None:
    for _ in range(10):
        step()
    torch.cuda.synchronize()
    schedule = torch.profiler.schedule(wait=0, warmup=2, active=STEPS)
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], schedule=schedule) as profiler:
        for number in range(2 + STEPS):
            if number:
                profiler.step()
            with record_function("step"):
                step()
                torch.cuda.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(f"{folder}/trace.json")
        trace = json.loads(Path(folder, "trace.json").read_text())
    for private in ("host_name", "traceName"):
        trace.pop(private, None)
    target.write_bytes(gzip.compress(json.dumps(trace).encode(), mtime=0))


if __name__ == "__main__":
    record(decoder(), Path(sys.argv[1]))
