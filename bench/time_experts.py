"""One rank of a mixture-of-experts layer, on Tutti and on Gloo in turn: time_experts.py CALLS TOKENS...

Each rank holds one expert, and each token goes to two. A pass makes three all_to_all: the counts, the tokens and the
results. Every pass has new tokens, and so new uneven counts. It prints a line of JSON.
"""

import json
import sys
import time

import torch
import torch.distributed as dist

import tutti.torch  # noqa: F401

WIDTH, INNER, CHOICES = 512, 128, 2
WARM_UP = 3


class Layer:
    def __init__(self) -> None:
        torch.manual_seed(0)
        experts = dist.get_world_size()
        self.router = torch.randn(WIDTH, experts)
        self.up = torch.randn(experts, WIDTH, INNER) / WIDTH**0.5
        self.down = torch.randn(experts, INNER, WIDTH) / INNER**0.5

    def expert(self, number: int, tokens: torch.Tensor) -> torch.Tensor:
        return torch.relu(tokens @ self.up[number]) @ self.down[number]

    def forward(self, tokens: torch.Tensor, group: dist.ProcessGroup | None) -> torch.Tensor:
        """Without a group, this rank runs all the experts itself."""
        weights, chosen = (tokens @ self.router).softmax(dim=1).topk(CHOICES)
        order = chosen.flatten().argsort(stable=True)
        counts = chosen.flatten().bincount(minlength=len(self.up))
        routed, sent = tokens[order // CHOICES], counts.tolist()
        if group is None:
            results = torch.cat([self.expert(number, part) for number, part in enumerate(routed.split(sent))])
        else:
            arriving = torch.empty_like(counts)
            dist.all_to_all_single(arriving, counts, group=group)
            received = arriving.tolist()
            mine, results = routed.new_empty(sum(received), WIDTH), torch.empty_like(routed)
            dist.all_to_all_single(mine, routed, received, sent, group=group)
            dist.all_to_all_single(results, self.expert(dist.get_rank(), mine), sent, received, group=group)
        return torch.zeros_like(tokens).index_add_(0, order // CHOICES, results * weights.flatten()[order, None])


def time_pass(layer: Layer, tokens: torch.Tensor, group: dist.ProcessGroup, check: bool) -> float:
    dist.barrier()
    start = time.perf_counter()
    output = layer.forward(tokens, group)
    seconds = time.perf_counter() - start
    dist.barrier()
    if check:
        torch.testing.assert_close(output, layer.forward(tokens, None), atol=1e-4, rtol=1e-4)
    return seconds


def main(calls: int, *sizes: int) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("tutti")
    groups = {backend: dist.new_group(backend=backend) for backend in ("tutti", "gloo")}
    layer = Layer()
    torch.manual_seed(1 + dist.get_rank())
    seconds: dict[str, list[float]] = {f"{backend} {size}": [] for backend in groups for size in sizes}
    for size in sizes:
        for call in range(WARM_UP + calls):
            tokens = torch.randn(size, WIDTH)
            for backend, group in groups.items():
                seconds[f"{backend} {size}"].append(time_pass(layer, tokens, group, check=call < WARM_UP))
    print(json.dumps({name: times[WARM_UP:] for name, times in seconds.items()}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
