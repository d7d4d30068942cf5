"""`tutti bench`, its report, and `tutti tune`."""

import html
import json
import os
import pty
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.namespaces import Cluster, why_unavailable

QUICK = ["--time", "1us"]


def bench(tutti, *arguments, **options):
    return json.loads(tutti("bench", *arguments, *QUICK, "--json", **options).stdout)


def test_the_table_has_the_columns_of_nccl_tests(tutti):
    result = tutti("bench", "AllReduce", "-n", 4, "-b", "1K", "-e", "16KiB", "-f", 4, "-d", "bf16", *QUICK)
    assert re.search(r"size +count +type +time +algbw +busbw +wrong", result.stdout)
    rows = [line.split() for line in result.stdout.splitlines() if not line.startswith("#")]
    assert [row[:3] for row in rows] == [[str(size), str(size // 2), "bfloat16"] for size in (1024, 4096, 16384)]
    assert [row[6] for row in rows] == ["0"] * 3
    assert result.stderr == ""


@pytest.mark.parametrize(
    "flags", [[], ["--in-place"], ["--shared-buffers"], ["--transport", "tcp"]], ids=lambda flags: " ".join(flags)
)
def test_every_collective_runs_by_every_algorithm(tutti, flags):
    run = bench(tutti, "all", "-n", 3, "-b", "30K", "-e", "30K", "--root", 1, "--algorithm", "all", *flags)
    assert (run["version"], run["ranks"], run["hosts"]) == (1, 3, 1)
    assert len({row["collective"] for row in run["results"]}) == (9 if "--in-place" in flags else 10)
    assert {"auto", "ring", "tree", "direct", "central"} < {row["algorithm"] for row in run["results"]}
    for row in run["results"]:
        assert row["wrong"] == 0, row
        assert row["algorithm"] in ("auto", row["chosen"])


def test_every_type_and_op_checks_out_whatever_the_order_of_the_fold(tutti):
    arguments = ["-n", 7, "-b", "8K", "-e", "8K", "--type", "all", "--op", "all", "--algorithm", "ring"]
    rows = bench(tutti, *arguments)["results"]
    assert (len({row["type"] for row in rows}), len({row["op"] for row in rows})) == (17, 9)
    assert [row for row in rows if row["wrong"]] == []


def test_the_settings_of_a_job_hold_for_the_benchmark(tutti):
    rows = bench(tutti, "broadcast,gather", "-e", 8, env={"TUTTI_ALGORITHM": "chain"})["results"]
    assert [row["chosen"] for row in rows] == ["chain", "direct"]
    rows = bench(tutti, "-e", 8, "--algorithm", "all", env={"TUTTI_REPRODUCIBLE": "1"})["results"]
    assert {row["algorithm"] for row in rows} == {"auto", "direct", "direct_one_shot", "central"}


def test_bandwidths_follow_from_the_time(tutti):
    rows = bench(tutti, "all_reduce,all_gather,broadcast", "-n", 4, "-b", 4096, "-e", 4096)["results"]
    for row, factor in zip(rows, (1.5, 0.75, 1), strict=True):
        assert row["algbw"] == pytest.approx(4096 / row["seconds"] / 1e9)
        assert row["busbw"] == pytest.approx(factor * row["algbw"])


def test_it_joins_a_launchers_job(tutti):
    run = json.loads(tutti("run", "-n", 3, "--", tutti, "bench", "-e", 8, *QUICK, "--json").stdout)
    assert run["ranks"] == 3
    assert "a launcher has started 3" in tutti("run", "-n", 3, "--", tutti, "bench", "-n", 2, check=False).stderr


def test_each_choice_is_logged_once_with_its_runner_up(tutti):
    result = tutti("bench", "all_gather", "-e", "1K", "--algorithm", "ring", *QUICK, env={"TUTTI_DEBUG": "INFO"})
    choice = r"all_gather\(.*\) uses algorithm (\w+) \(predicted [\d.]+ .?s\); runner-up (\w+) \(predicted"
    assert re.findall(choice, result.stderr) == [("ring", "direct")]


def test_progress_shows_on_a_terminal(tutti):
    ours, theirs = pty.openpty()
    subprocess.run([tutti, "bench", "-e", "16", *QUICK], stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how a terminal says that it has no more
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    assert b"[1/2] all_reduce, 8 B" in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("all_sum", "Use one of: barrier, broadcast"),
        ("-b 2M -e 1M", "above the largest"),
        ("-e 25Mb", '-e: "25Mb" reads as bits'),
        ("-e 1P", "Lower -e"),
        ("-f 1", "-f must be from 2"),
        ("--op bit_and", "bit_and has no meaning for float32"),
        ("--algorithm pairwise", "Use one of: auto, direct"),
        ("--transport udp", "auto, shm, tcp, fabric"),
        ("reduce --root 2", "below the number of ranks, 2"),
        ("send_recv --in-place", "cannot be in place"),
        ("--time 5", "needs a unit"),
        ("--overlay old.json", "Add --report"),
        ("--report missing/page.html", "cannot write missing/page.html"),
    ],
)
def test_bad_input_gets_one_message_before_any_rank_starts(tutti, arguments, cause):
    result = tutti("bench", *arguments.split(), check=False)
    assert result.returncode == 2
    assert cause in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_the_report_stands_alone_and_overlays_an_edited_earlier_run(tutti, tmp_path):
    sweep = ["-e", "64K", "-f", 16]
    earlier = bench(tutti, *sweep)
    for added_later in ("transport_used", "date"):
        del earlier[added_later]
    del earlier["results"][0]["noise"]
    earlier["transport"] = earlier["cpu"] = earlier["results"][0]["algorithm"] = "<script>"
    text = "\ufeff// from last week\n" + json.dumps(earlier, indent=1)
    (tmp_path / "old.json").write_text(text, encoding="utf-8", newline="\r\n")
    tutti("bench", *sweep, *QUICK, "--report", "page.html", "--overlay", "old.json", cwd=tmp_path)

    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert not re.search(r"<script|src=|href=|url\(|\bnan\b|\binf\b", page)
    assert re.search(r"\u03b1 = [\d.]+ .?s.*B = [\d.]+ .?B/s", page)
    assert "Crossovers" in page
    plots = [ElementTree.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", page, re.DOTALL)]
    assert len(plots) == 2
    for plot in plots:
        hints = [title.text for title in plot.iterfind(".//{*}title")]
        for start in ("ring, 4 B: ", "direct, 64 KiB: ", "earlier: <script>, 8 B: ", "earlier: auto, 128 B: "):
            assert any(hint.startswith(start) for hint in hints), start
        assert len(plot.findall(".//{*}polyline")) >= 6


@pytest.mark.parametrize(("asked", "used"), [("auto", "shm"), ("tcp", "tcp")])
def test_the_report_names_the_cpu_the_date_and_the_transport_used(tutti, tmp_path, asked, used):
    start = datetime.now(UTC).replace(second=0, microsecond=0)
    run = bench(tutti, "-e", 8, "--algorithm", "ring", "--transport", asked, "--report", "page.html", cwd=tmp_path)
    assert (run["transport"], run["transport_used"]) == (asked, used)
    assert f": {run['cpu']}\n" in Path("/proc/cpuinfo").read_text() or run["cpu"] == os.uname().machine
    assert start <= datetime.strptime(run["date"], "%Y-%m-%d %H:%M UTC").replace(tzinfo=UTC) <= datetime.now(UTC)
    page = html.unescape((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert f"transport {used}, {run['cpu']}, {run['date']}." in page


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"version": 1,\n"results": [,]}', "line 3"),
        ('{"version": 2, "results": []}', "version 1, not 2"),
        ("[]", "not from `tutti bench --json`"),
        ("[" * 100_000, "nests deeper"),
    ],
    ids=["syntax", "version", "foreign", "deep"],
)
def test_a_bad_overlay_is_refused_and_the_old_report_kept(tutti, tmp_path, text, cause):
    (tmp_path / "old.json").write_text(text)
    (tmp_path / "page.html").write_text("last week's")
    result = tutti("bench", "--report", "page.html", "--overlay", "old.json", cwd=tmp_path, check=False)
    assert result.stderr.startswith("tutti: old.json: ")
    assert cause in result.stderr
    assert (tmp_path / "page.html").read_text() == "last week's"


def test_jobs_predict_by_the_profile_that_tune_saves(tutti, tmp_path):
    path = tmp_path / "profile.json"
    settings = {"TUTTI_PROFILE": str(path)}
    assert "Within a host  latency" in tutti("tune", "-e", "64K", "-o", path, env=settings).stdout
    profile = json.loads(path.read_text(encoding="utf-8"))
    assert (profile["version"], profile["hosts"], profile["ranks_per_host"]) == (1, 1, 2)

    profile["within_host"]["latency"] = "1s"
    path.write_text(json.dumps(profile))
    assert bench(tutti, "-e", 8, env=settings)["results"][0]["predicted_seconds"] == pytest.approx(1, rel=0.5)


def test_tune_measures_both_tiers_when_rank_0_is_alone_on_its_host(tutti, tmp_path):
    if why_unavailable():
        pytest.skip(why_unavailable())
    with Cluster(hosts=2) as cluster:
        outcomes = cluster.run([tutti.path, "tune", "-e", "64K", "-o", tmp_path / "profile.json"], [1, 2])
    assert [outcome.returncode for outcome in outcomes] == [0] * 3, outcomes
    assert re.match(r"Within a host +latency.*\nBetween hosts +latency", outcomes[0].stdout)
    profile = json.loads((tmp_path / "profile.json").read_text(encoding="utf-8"))
    assert (profile["hosts"], profile["ranks_per_host"]) == (2, 2)


def test_output_that_cannot_be_written_is_an_error(tutti):
    with open("/dev/full", "wb") as full:
        result = subprocess.run([tutti, "bench", "-e", "8", *QUICK], stdout=full, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 1
    assert b"cannot write to standard output" in result.stderr


def test_tune_needs_two_ranks(tutti, tmp_path):
    assert "two or more" in tutti("tune", "-n", 1, cwd=tmp_path, check=False).stderr
    assert list(tmp_path.iterdir()) == []
