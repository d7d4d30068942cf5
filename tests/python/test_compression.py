"""Compression as users ask for it. A profile says that the links within this host are slow, so that it pays there."""

import json

import numpy as np
import pytest
from ranks import run_ranks

import tutti

SIZE = 4
COUNT = 1 << 16
SHARE = {"none": 1, "bf16": 1 / 2, "fp8": 34 / 128, "int8": 34 / 128}  # of float32's bytes
ERROR = {"none": 1e-6, "bf16": 3e-3, "fp8": 5e-2, "int8": 1e-2}
RING_BYTES = 2 * (SIZE - 1) * COUNT


@pytest.fixture
def slow(tmp_path):
    path = tmp_path / "profile.json"
    path.write_text(json.dumps({"version": 1, "within_host": {"latency": "1us", "bandwidth": "1Gb/s"}}))
    return {"PROFILE": path}


def values(rank, count=COUNT, dtype=np.float32):
    return np.random.default_rng(rank).standard_normal(count).astype(dtype)


def total(count=COUNT, dtype=np.float32):
    return sum(values(rank, count, dtype).astype(np.float64) for rank in range(SIZE))


def error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def sum_and_bytes(world, calls=None, count=COUNT, dtype=np.float32, op="sum"):
    array = values(world.rank, count, dtype)
    with world.ledger() as book:
        (calls or world).all_reduce(array, op=op)
    return array, book.bytes_sent


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("codec", SHARE)
def test_the_setting_shrinks_a_sum_as_explain_says_and_all_ranks_get_the_same_bits(slow, codec, transport):
    results = run_ranks(SIZE, sum_and_bytes, COMPRESSION=codec, ALGORITHM="ring", TRANSPORT=transport, **slow)
    predicted = tutti.explain(
        "all_reduce", ranks=SIZE, bytes=4 * COUNT, algorithm="ring", topology=slow["PROFILE"], compression=codec
    )
    for array, sent in results:
        assert array.tobytes() == results[0][0].tobytes()
        assert ERROR[codec] / 100 < error(array, total()) < ERROR[codec]
        assert sent == SHARE[codec] * RING_BYTES == predicted["bytes_sent_per_rank"]


@pytest.mark.parametrize(("collective", "rounds"), [("all_reduce", 2), ("reduce_scatter", 1), ("all_to_all", 1)])
def test_explain_shrinks_only_the_bytes_that_go_to_another_site(tmp_path, collective, rounds):
    tiers = {"between_hosts": "ethernet_100g", "between_sites": "5ms, 200Mb/s"}
    (sites := tmp_path / "sites.json").write_text(json.dumps({"version": 2, "sites": [[0, 2], [1, 3]], **tiers}))
    block = 1 << 18
    answer = tutti.explain(collective, bytes=4 * block, algorithm="direct", topology=str(sites), compression="int8")
    assert answer["bytes_sent_per_rank"] == rounds * block * (1 + 2 * SHARE["int8"])


@pytest.mark.parametrize("algorithm", ["direct", "halving_doubling", "central"])
def test_a_step_may_answer_on_the_shared_memory_link_that_it_reads(slow, algorithm):
    def body(world):
        return [sum_and_bytes(world)[0] for _ in range(5)]

    for results in run_ranks(SIZE, body, COMPRESSION="int8", ALGORITHM=algorithm, **slow):
        assert all(1e-3 < error(array, total()) < ERROR["int8"] for array in results)


def test_nothing_is_compressed_unasked_or_on_fast_links(slow):
    for settings in (slow, {"COMPRESSION": "int8"}):
        assert error(run_ranks(SIZE, sum_and_bytes, **settings)[0][0], total()) < ERROR["none"]


def test_the_setting_leaves_small_calls_other_types_other_ops_and_moves_exact(slow):
    def body(world):
        assert error(sum_and_bytes(world, count=COUNT // 4 - 1)[0], total(COUNT // 4 - 1)) < ERROR["none"]
        assert error(sum_and_bytes(world, dtype=np.float64)[0], total(dtype=np.float64)) < 1e-12
        assert error(sum_and_bytes(world, dtype=np.int32)[0], total(dtype=np.int32)) == 0
        assert (sum_and_bytes(world, op="max")[0] == np.max([values(rank) for rank in range(SIZE)], axis=0)).all()
        world.broadcast(array := values(world.rank), 1)
        assert (array == values(1)).all()

    run_ranks(SIZE, body, COMPRESSION="int8", **slow)


def test_one_call_overrides_the_setting_either_way(slow):
    def body(world):
        for codec in ("int8", "none", "bf16"):
            assert sum_and_bytes(world, world.compressed(codec))[1] == SHARE[codec] * RING_BYTES
        assert sum_and_bytes(world)[1] == SHARE["bf16"] * RING_BYTES
        sum_and_bytes(world, world.compressed("bf16") if world.rank == 0 else world)  # the same, so they agree

    run_ranks(SIZE, body, COMPRESSION="bf16", ALGORITHM="ring", **slow)


def test_moves_that_ask_are_compressed_and_the_senders_own_copy_is_rounded_alike(slow):
    def body(world):
        gathered, shared = np.empty(SIZE * COUNT, np.float32), values(world.rank)
        world.compressed("int8").all_gather(values(world.rank), gathered)
        world.compressed("int8").start.broadcast(shared, 2).wait()
        assert 1e-3 < error(gathered, np.concatenate([values(rank) for rank in range(SIZE)])) < ERROR["int8"]
        assert 1e-3 < error(shared, values(2)) < ERROR["int8"]
        return gathered.tobytes() + shared.tobytes()

    assert len(set(run_ranks(SIZE, body, **slow))) == 1


def test_uneven_blocks_and_their_residuals_add_up_to_the_exact_average(slow):
    counts = [COUNT - 1001, 0, 1, 1000]

    def body(world):
        block, residual = np.empty(counts[world.rank], np.float32), np.zeros(COUNT, np.float32)
        world.compressed("int8", residual=residual).reduce_scatter_v(values(world.rank), counts, block, op="avg")
        return block, residual

    blocks, residuals = zip(*run_ranks(SIZE, body, **slow), strict=True)
    assert error(np.concatenate(blocks), total() / SIZE) > 1e-3
    assert error(np.concatenate(blocks) + sum(residuals) / SIZE, total() / SIZE) < 1e-6


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("codec", ["fp8", "int8"])
def test_nan_and_infinity_survive_in_their_places(slow, codec, dtype):
    def body(world):
        array = values(world.rank, dtype=dtype)
        array[100 * world.rank : 100 * world.rank + 3] = np.inf, -np.inf, np.nan
        array[-1] = (np.inf, -np.inf, 0, 0)[world.rank]
        given = array.copy()
        world.all_reduce(array)
        return given, array

    inputs, results = zip(*run_ranks(SIZE, body, COMPRESSION=codec, **slow), strict=True)
    with np.errstate(invalid="ignore"):
        exact = np.sum(inputs, axis=0, dtype=np.float64)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(results[0][~finite], exact[~finite])
    assert 1e-3 < error(results[0][finite], exact[finite]) < 1.5 * ERROR[codec]


@pytest.mark.parametrize("algorithm", ["direct_one_shot", "recursive_doubling"])
def test_an_algorithm_in_which_each_rank_folds_for_itself_stays_exact(slow, algorithm):
    for array, _ in run_ranks(SIZE, sum_and_bytes, COMPRESSION="int8", ALGORITHM=algorithm, **slow):
        assert error(array, total()) < ERROR["none"]


@pytest.mark.parametrize("others", ["none", "fp8"])
def test_calls_that_differ_get_a_mismatch(slow, others):
    def body(world):
        with pytest.raises(tutti.Mismatch, match=r"(?s)rank 2 .*compression=int8.*same compression") as raised:
            sum_and_bytes(world, world.compressed("int8" if world.rank == 2 else others))
        assert list(raised.value.ranks) == [2]

    run_ranks(SIZE, body, **slow)


def test_bad_requests_are_refused_by_name():
    array = values(0)
    with pytest.raises(tutti.InvalidArgument, match="none, bf16, fp8, int8"):
        tutti.init(settings={"COMPRESSION": "int4"})
    with pytest.raises(tutti.InvalidArgument, match="TUTTI_REPRODUCIBLE"):
        tutti.init(settings={"COMPRESSION": "BF16", "REPRODUCIBLE": 1})
    with tutti.init(settings={"REPRODUCIBLE": 1}) as world:
        with pytest.raises(tutti.InvalidArgument, match="TUTTI_REPRODUCIBLE"):
            world.compressed("int8").all_reduce(array)
        for residual, cause in ((values(0, 5), "has 5 elements"), (array, "overlaps"), (total(), "float64")):
            with pytest.raises(tutti.InvalidArgument, match=cause):
                world.compressed("none", residual=residual).all_reduce(array)
        with pytest.raises(tutti.InvalidArgument, match="only a reduction"):
            world.compressed("none", residual=values(1)).broadcast(array, 0)
        with pytest.raises(tutti.InvalidArgument, match="GPU"):
            world.compressed("none").all_reduce(array, stream=0)
