"""The memory and the time of one layout."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from model_configs import COUNTED, DEEPSEEK, LLAMA_8B, LLAMA_70B, MIXTRAL, gpt

import tutti

ROOT = Path(__file__).parents[2]
GPT = gpt(96, 12288, 96, vocab_size=51200, n_positions=2048)
S, H, A, L = 2048, 12288, 96, 96


def plan(strategy, model=LLAMA_8B, **flags):
    return tutti.plan(strategy, **({"model": model, "cluster": "dgx-h100"} | flags))


def row(planned, moves):
    return next(transfer for transfer in planned["transfers"] if transfer["moves"] == moves)


def test_published_runs_fit_and_take_about_the_planned_time(build):
    command = [sys.executable, ROOT / "bench/check_plan.py", "--build", build, "--json"]
    results = json.loads(subprocess.check_output(command))
    errors = {series: statistics.mean(map(abs, result["errors"])) for series, result in results.items()}
    assert errors["Korthikanti, A100"] < 0.08
    assert errors["Megatron-LM, A100"] < 0.08
    assert errors["Megatron-LM, H100"] < 0.08
    assert errors["Llama 3.1, H100"] < 0.08
    assert all(all(result["fits"]) for result in results.values())


@pytest.mark.parametrize(
    ("strategy", "flags", "each"),
    [
        ("ddp=64", {}, (2, 2, 12)),
        ("zero1=64", {}, (2, 2, 12 / 64)),
        ("zero2=64", {}, (2, 2 / 64, 12 / 64)),
        ("zero3=64", {}, (2 / 64, 2 / 64, 12 / 64)),
        ("hsdp=64", {}, (2 / 8, 2 / 8, 12 / 8)),
        ("ddp=64", {"dtype": "float32"}, (4, 4, 8)),
        ("zero1=64", {"gradient_dtype": "float32"}, (2, 4, 12 / 64)),
    ],
)
def test_model_state_is_as_in_the_zero_paper(strategy, flags, each):
    planned = plan(strategy, **flags)
    memory = planned["memory_bytes"]
    found = [memory[part] / COUNTED["llama 8b"][1] for part in ("parameters", "gradients", "optimizer")]
    assert found == pytest.approx(each)
    assert planned["memory_bytes_per_rank"] == pytest.approx(sum(memory.values()))
    assert (memory["buffers"] > 0) == (each[1] < 2)


@pytest.mark.parametrize("interleave", [1, 3])
@pytest.mark.parametrize(
    ("recompute", "sequence_parallel", "kept", "again"),
    [
        ("none", False, 10 + 24 / 8 + 5 * A * S / (H * 8), 0),
        ("none", True, 34 / 8 + 5 * A * S / (H * 8), 0),
        ("selective", False, 10 + 24 / 8, 5 * A * S / (H * 8)),
        ("selective", True, 34 / 8, 5 * A * S / (H * 8)),
        ("full", False, 2, 8 + 24 / 8 + 5 * A * S / (H * 8)),
    ],
)
def test_activations_are_as_korthikanti_counts_them(recompute, sequence_parallel, kept, again, interleave):
    flags = {"recompute": recompute, "sequence_parallel": sequence_parallel, "interleave": interleave}
    memory = plan("tp=8,pp=8", GPT, attention="eager", global_batch=64, **flags)["memory_bytes"]
    layers_in_flight = L * (1 if interleave == 1 else 1 + 7 / (8 * interleave))
    assert memory["activations"] == pytest.approx(S * H * (layers_in_flight * kept + again))


def test_flash_attention_keeps_no_scores():
    def growth(attention):
        short, long = (plan("ddp=1", attention=attention, sequence=length) for length in (8192, 16384))
        return long["memory_bytes"]["activations"] / short["memory_bytes"]["activations"]

    assert growth("flash") == pytest.approx(2)
    assert growth("eager") > 3.5


def test_plain_ddp_does_not_fit_a_70b_model():
    flags = {"ranks": 512, "sequence": 8192, "global_batch": 512}
    assert plan("ddp", LLAMA_70B, **flags)["fits"] is False
    assert plan("fsdp", LLAMA_70B, recompute="full", **flags)["fits"] is True
    assert tutti.plan("ddp", params="70B", ranks=8, device_memory="80GB")["fits"] is False


def test_what_the_flags_leave_unknown_is_null():
    planned = tutti.plan("ddp", params="70B", ranks=8)
    assert [planned[key] for key in ("fits", "step_seconds", "mfu")] == [None] * 3
    assert planned["memory_bytes_per_rank"] > 16 * 70e9


def test_a_stage_holds_whole_layers_and_its_own_tables():
    layer = 2 * 4096 * (4096 + 1024) + 3 * 4096 * 14336 + 2 * 4096
    table = 128256 * 4096

    def held(stages, model=LLAMA_8B):
        return plan(f"pp={stages}", model, sequence=1, global_batch=1)["memory_bytes"]["parameters"] / 2

    assert held(2) == held(2, LLAMA_8B | {"tie_word_embeddings": True}) == 16 * layer + table + 4096
    assert held(3) == 11 * layer + table  # 11, 11 and 10
    assert held(5) == 6 * layer + table + 4096  # 6, 7, 7, 6 and 6


def test_experts_are_spread_and_the_rest_is_copied():
    experts = 32 * 8 * 3 * 4096 * 14336
    planned = plan("ep=8", MIXTRAL)
    assert planned["memory_bytes"]["parameters"] == 2 * (planned["parameters"] - experts * 7 / 8)
    assert row(plan("ep=64", DEEPSEEK), "tokens")["calls"] == 4 * (61 - 3)


@pytest.mark.parametrize(("interleave", "seconds"), [(1, 7 * (1 + 63 / 64)), (2, 7 * (1 + 63 / 128))])
def test_the_bubble_lengthens_a_pipelines_step(interleave, seconds):
    flags = {"params": "70B", "layers": 128, "compute": "7s", "micro_batches": 64, "bandwidth": "400GB/s"}
    planned = tutti.plan("pp=64", interleave=interleave, **flags)
    assert planned["step_seconds"] == pytest.approx(seconds, rel=1e-3)


def test_the_parts_of_a_step_add_up():
    planned = plan("tp=4,cp=2,zero1=4,pp=4", LLAMA_70B, sequence=8192, global_batch=64, micro_batch_size=2)
    parts = [planned["compute_seconds"], planned["bubble_seconds"], *planned["exposed_seconds_by_strategy"].values()]
    assert planned["step_seconds"] == pytest.approx(sum(parts))
    assert planned["micro_batches"] == 8
    assert planned["tokens_per_second"] == pytest.approx(64 * 8192 / planned["step_seconds"])
    multiplied = planned["parameters"] - 128256 * 8192
    flops = 6 * multiplied + 6 * 80 * 8192 * 8192
    assert planned["mfu"] == pytest.approx(planned["tokens_per_second"] * flops / (128 * 989e12), rel=1e-4)


def test_efficiency_follows_the_shapes():
    def mfu(width, tokens):
        return plan("ddp=1", gpt(12, width, width // 128), sequence=tokens, global_batch=64)["mfu"]

    assert mfu(1024, 128) < mfu(1024, 1024) < mfu(8192, 1024) < 0.7


def test_a_sliding_window_saves_attention():
    def seconds(window, length):
        model = LLAMA_8B | {"model_type": "mistral", "sliding_window": window}
        return plan("ddp=1", model, sequence=length)["compute_seconds"]

    assert seconds(4096, 4096) == seconds(None, 4096)
    assert seconds(4096, 65536) < 0.6 * seconds(None, 65536)


def test_recomputing_layers_repeats_their_calls():
    def sums(recompute):
        return row(plan("tp=8", recompute=recompute, sequence_parallel=False), "activations")["calls"]

    assert (sums("none"), sums("selective"), sums("full")) == (4 * 32 + 2, 4 * 32 + 2, 6 * 32 + 2)
    assert plan("tp=8")["bytes_sent_per_rank"] == plan("tp=8", sequence_parallel="off")["bytes_sent_per_rank"]


def test_overlap_hides_tp_only_as_far_as_the_matrices_last():
    assert plan("tp=8")["hidden_seconds"] == 0
    assert plan("tp=8", LLAMA_70B, tp_overlap=True)["exposed_seconds"] == 0
    slow = plan("tp=8", tp_overlap=True, within_host="pcie4")
    assert 0 < slow["hidden_seconds"] < slow["compute_seconds"] < slow["exposed_seconds"]


def test_zero_shards_the_optimizer_over_all_ranks_that_hold_a_parameter():
    planned = plan("cp=2,ep=8,zero1=4", MIXTRAL)
    assert planned["memory_bytes"]["optimizer"] == 12 * planned["parameters"] / 64


def test_context_parallelism_moves_only_the_grouped_keys_and_values():
    whole, ring, ulysses = (plan(strategy, sequence=65536) for strategy in ("ddp=1", "cp=8", "ulysses=8"))
    assert ring["memory_bytes"]["activations"] == whole["memory_bytes"]["activations"] / 8
    blocks = row(ring, "keys and values")
    assert (blocks["calls"], blocks["bytes"]) == (3 * 7 * 32, 8192 * 2 * 1024 * 2)
    assert blocks["hidden_seconds"] == blocks["seconds"]
    assert [row(ulysses, moves)["bytes"] / (8192 * 2) for moves in ("queries and results", "keys and values")] == [
        4096,
        1024,
    ]


def test_a_cluster_is_its_links_and_its_device(tmp_path):
    links = {"version": 1, "hosts": 4, "ranks_per_host": 8, "within_host": "nvlink4"}
    (path := tmp_path / "lab.json").write_text(json.dumps(links | {"between_hosts": "8 x infiniband_ndr"}))
    figures = {"device_memory": "80 GiB", "device_flops": "989 TFLOP/s", "device_bandwidth": "3.35TB/s"}
    expected = plan("tp=4,fsdp=8")
    assert plan("tp=4,fsdp", cluster=None, topology=path, device="H100") == expected
    assert plan("tp=4,fsdp", cluster=None, topology=path, **figures) == expected


def test_newer_machines_are_faster():
    machines = ["dgx-a100", "DGX_H100", "dgx-h200", "dgx-b200", "gb200-nvl72"]
    seconds = [plan("tp=8,fsdp=18", cluster=machine)["step_seconds"] for machine in machines]
    assert seconds == sorted(set(seconds), reverse=True)


@pytest.mark.parametrize(
    ("strategy", "flags", "cause"),
    [
        ("ep=512", {"model": MIXTRAL}, "8 experts cannot be spread evenly over 512"),
        ("ep=512", {"model": None, "params": "47B", "experts": 8}, "8 experts cannot"),
        ("ep=8", {}, "no experts"),
        ("ddp=8", {"model": None, "params": "47B", "expert_params": "45B"}, "needs --experts"),
        ("tp=3", {}, "32 attention heads"),
        ("tp=8,ulysses=8", {}, "64 ranks of tp and ulysses"),
        ("tp=7", {"model": COUNTED["qwen2 7b"][0]}, "4 key-value heads"),
        ("cp=3", {}, "4096 tokens cannot be split"),
        ("pp=64", {}, "32 layers cannot fill 64"),
        ("pp=8", {"interleave": 5}, "5 times over"),
        ("pp=8", {"interleave": 2, "global_batch": 4}, "at least 8 micro-batches"),
        ("ddp=8", {"interleave": 2}, "needs a pipeline"),
        ("ddp=8", {"global_batch": 12}, "multiple of 8"),
        ("ddp=8", {"global_batch": 16, "micro_batch_size": 3}, "micro-batches of 3"),
        ("ddp=8", {"global_batch": 16, "micro_batches": 3}, "is 3, but --global-batch 16 makes 2"),
        ("ddp=8", {"tokens": 3000, "sequence": 2048}, "--tokens 3000"),
        ("ddp=8", {"params": "7B"}, "--params"),
        ("tp=8", {"tp_overlap": True, "sequence_parallel": False}, "needs sequence parallelism"),
        ("ddp=8", {"recompute": "some"}, "none, selective, full"),
        ("ddp=8", {"dtype": "int8"}, "give --compute"),
        ("ddp=8", {"cluster": "dgx-z1"}, "dgx-a100, dgx-h100"),
        ("ddp=8", {"profile": "lab.json"}, "--device h100"),
        ("ddp=8", {"device_memory": 80}, "as in 80GiB"),
        ("ddp=8", {"device_flops": 989}, "as in 989TFLOPS"),
        ("ddp=8", {"cluster": None, "device_flops": "1P"}, "both"),
        ("ddp=512", {"ranks_per_host": 512}, "has 8 devices"),
        ("ddp=512", {"cluster": None, "within_host": "nvlink4"}, "at most 256"),
    ],
)
def test_an_impossible_layout_is_refused_with_its_reason(strategy, flags, cause):
    with pytest.raises(tutti.InvalidArgument, match=cause):
        plan(strategy, **flags)
