"""The search for the best layout, and what the program prints and draws of it."""

import itertools
import json
import re
import xml.etree.ElementTree as ET

import pytest
from model_configs import DEEPSEEK, LLAMA_8B, LLAMA_70B, MIXTRAL

import tutti as package

JOB = {"model": LLAMA_70B, "cluster": "dgx-h100", "ranks": 512, "sequence": 8192, "global_batch": 512}
SETTINGS = ("micro_batch_size", "interleave", "recompute", "sequence_parallel")


def search(**flags):
    return package.plan(**(JOB | flags))


def arguments(**flags):
    job = JOB | {"model": json.dumps(LLAMA_70B)} | flags
    return ["plan", *(word for name, value in job.items() for word in ("--" + name.replace("_", "-"), value))]


@pytest.mark.parametrize("flags", [{}, {"model": MIXTRAL}, {"model": DEEPSEEK, "ranks": 2048, "global_batch": 4096}])
def test_rows_fit_are_ranked_and_can_be_explained(flags):
    found = search(**flags)
    layouts = found["layouts"]
    assert len(layouts) == 10
    assert layouts[0].items() <= found.items()
    assert found["why"].startswith(found["strategy"] + " wins")
    assert layouts == sorted(layouts, key=lambda layout: layout["step_seconds"])
    for layout in layouts:
        assert layout["fits"] and layout["ranks"] == (JOB | flags)["ranks"]
        alone = package.plan(layout["strategy"], **(JOB | flags), **{name: layout[name] for name in SETTINGS})
        assert layout.items() <= alone.items()


def test_no_layout_that_fits_beats_the_winner():
    job = JOB | {"model": LLAMA_8B, "cluster": "dgx-a100", "ranks": 16, "sequence": 4096, "global_batch": 32}
    times = []
    for tp, cp, pp, data, size, interleave, recompute in itertools.product(
        (1, 2, 4, 8), (1, 2), (1, 2, 4), ("ddp", "zero1", "zero2", "fsdp"), (1, 2, 4), (1, 2), ("none", "full")
    ):
        flags = {"micro_batch_size": size, "interleave": interleave, "recompute": recompute, "sequence_parallel": True}
        try:
            planned = package.plan(f"tp={tp},cp={cp},{data},pp={pp}", **job, **flags)
        except package.InvalidArgument:
            continue
        times += [planned["step_seconds"]] if planned["fits"] else []
    assert len(times) > 100
    assert 0.9 * min(times) < package.plan(**job)["step_seconds"] <= min(times)


def test_deep_interleaving_is_tried_where_shallow_does_not_fit():
    job = JOB | {"ranks": 32, "global_batch": 32, "recompute": "none", "micro_batch_size": 1}
    shallow, deep = (package.plan("tp=8,pp=4", interleave=runs, **job)["memory_bytes_per_rank"] for runs in (2, 5))
    layouts = search(**job, top=100, device_memory=round((shallow + deep) / 2 / 0.92))["layouts"]
    assert {layout["strategy"]: layout["interleave"] for layout in layouts}["tp=8,pp=4"] == 5


def test_a_shorter_list_is_the_top_of_a_longer_one():
    assert search(top=3)["layouts"] == search(top=1000)["layouts"][:3]
    assert (len(search(top=1)["layouts"]), search(top=1)["why"]) == (1, search()["why"])


def test_given_settings_hold_in_every_row():
    fixed = {"micro_batch_size": 2, "interleave": 2, "recompute": "full", "sequence_parallel": False}
    assert all(fixed.items() <= layout.items() for layout in search(**fixed)["layouts"])


def test_a_long_sequence_is_split():
    assert re.search("cp|ulysses", search(sequence=2**20, global_batch=8)["strategy"])


@pytest.mark.parametrize(("more", "fewer"), [(520, 512), (136, 128), (104, 96), (100, 96)])
def test_more_ranks_are_never_slower(more, fewer):
    assert search(ranks=more)["step_seconds"] <= search(ranks=fewer)["step_seconds"]


def test_a_search_says_if_it_takes_each_rank_for_a_host(tutti):
    on_devices = ["plan", "--params", "7B", "--device", "h100", "--ranks", 16, "--global-batch", 64]
    assert "a host of its own" in tutti(*on_devices).stdout
    assert "a host of its own" not in tutti(*on_devices, "--ranks-per-host", 8).stdout


def test_ranks_stand_idle_only_if_that_is_faster(tutti):
    assert search(ranks=100_000, global_batch=12_500)["ranks"] == 100_000
    assert 50_000 < search(ranks=100_000, global_batch=16_384)["ranks"] < 100_000
    assert "None that uses all 509 ranks" in tutti(*arguments(ranks=509)).stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"ranks": 8}, r"no layout fits. The smallest, \S+, needs 1\d\d GiB"),
        ({"global_batch": None}, "--global-batch"),
        ({"cluster": None, "ranks": None}, "name a strategy.*--cluster"),
        ({"cluster": None, "device_memory": "80GiB"}, "memory and speed"),
        ({"compute": "1s"}, "goes with a strategy"),
        ({"interleave": 100}, "no layout of up to 512 ranks"),
    ],
)
def test_a_search_without_an_answer_says_why(flags, cause):
    with pytest.raises(package.InvalidArgument, match=cause):
        search(**flags)


def test_the_program_says_how_to_see_the_winner_and_what_does_not_fit(tutti):
    words = tutti(*arguments()).stdout.partition("add: ")[2].split()
    assert json.loads(tutti(*arguments(), *words, "--json").stdout)["step_seconds"] == search()["step_seconds"]
    assert "It does not fit in the 73.6 GiB" in tutti(*arguments(), "ddp").stdout
    assert "It would with --recompute full" in tutti(*arguments(), "fsdp").stdout


def test_the_report_draws_each_row_to_scale(tmp_path):
    found = search(report=tmp_path / "plan.html")
    page = (tmp_path / "plan.html").read_text(encoding="utf-8")
    assert found["why"] in page
    charts = re.findall("<svg.*?</svg>", page, re.DOTALL)
    for chart, key in zip(charts, ("step_seconds", "memory_bytes_per_rank"), strict=True):
        parts = ET.fromstring(chart).findall("{*}rect[{*}title]")
        bars = itertools.groupby(parts, lambda part: part.get("y"))
        lengths = [sum(float(part.get("width")) for part in bar) for _, bar in bars]
        expected = [lengths[0] * layout[key] / found[key] for layout in found["layouts"]]
        assert lengths == pytest.approx(expected, abs=1)


def test_uneven_stages_are_interleaved_too():
    job = {"model": LLAMA_8B, "ranks": 24, "sequence": 4096, "global_batch": 64}
    assert search(**job)["step_seconds"] <= min(search(**job, interleave=runs)["step_seconds"] for runs in (1, 2, 5))
