"""One rank of a job of four whose steps sleep in place of computing. `bench/stragglers.py` and the tests start it."""

import argparse
import random
import time
from collections.abc import Callable

import tutti

# A pattern makes a step from the world, a buffer, and a function that works for that share of a step.
Work = Callable[[float], None]
Step = Callable[[], None]


def all_reduce(world: tutti.Communicator, data: memoryview, work: Work) -> Step:
    def step() -> None:
        work(1)
        world.all_reduce(data)
        world.all_reduce(1.0)  # as for a loss

    return step


def overlapped(world: tutti.Communicator, data: memoryview, work: Work) -> Step:
    def step() -> None:
        requests = []
        for bucket in (data[: len(data) // 2], data[len(data) // 2 :]):
            work(0.5)
            requests.append(world.start.all_reduce(bucket))
        for request in requests:
            request.wait()

    return step


def subgroups(world: tutti.Communicator, data: memoryview, work: Work) -> Step:
    tensor, replicas = world.split(world.rank // 2, name="tp"), world.split(world.rank % 2, name="dp")
    assert tensor
    assert replicas

    def step() -> None:
        work(1)
        tensor.all_reduce(data)
        replicas.all_reduce(data)

    return step


def one_way(world: tutti.Communicator, data: memoryview, work: Work) -> Step:
    def step() -> None:
        if world.rank > 0:
            world.recv(data, world.rank - 1)
        work(1)
        if world.rank < world.size - 1:
            world.send(data, world.rank + 1)

    return step


def pipeline(world: tutti.Communicator, data: memoryview, work: Work) -> Step:
    micro_batches = 2
    forward = one_way(world, data, lambda share: work(share / 2 / micro_batches))

    def step() -> None:
        for _ in range(micro_batches):
            forward()
        for _ in range(micro_batches):
            if world.rank < world.size - 1:
                world.recv(data, world.rank + 1)
            work(1 / 2 / micro_batches)
            if world.rank > 0:
                world.send(data, world.rank - 1)

    return step


def broadcast(world: tutti.Communicator, data: memoryview, work: Work) -> Step:
    def step() -> None:
        work(1)
        world.broadcast(data, 0)

    return step


PATTERNS = {pattern.__name__: pattern for pattern in (all_reduce, overlapped, subgroups, pipeline, one_way, broadcast)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", choices=PATTERNS)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--step", type=float, default=0.02, help="seconds of work")
    parser.add_argument("--jitter", type=float, default=0.02, help="the standard deviation of that, as a share")
    parser.add_argument("--slow-rank", type=int)
    parser.add_argument("--slower", type=float, default=0.05, help="by this share")
    parser.add_argument("--bytes", type=int, default=4096)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--name", default="world")
    parser.add_argument("--stay", type=float, default=0, help="seconds, after printing 'done'")
    options = parser.parse_args()

    with tutti.init(name=options.name) as world:
        chance = random.Random(options.seed * world.size + world.rank)
        usual = options.step * (1 + options.slower * (world.rank == options.slow_rank))
        length = usual

        def work(share: float) -> None:
            time.sleep(share * length)

        step = PATTERNS[options.pattern](world, memoryview(bytearray(options.bytes)).cast("i"), work)
        for _ in range(options.steps):
            length = usual * chance.gauss(1, options.jitter)
            step()
        print("done", flush=True)
        time.sleep(options.stay)


if __name__ == "__main__":
    main()
