"""Racks and sites in running jobs: network namespaces, whose ranks check every result."""

import json
import sys

import pytest
from support.namespaces import Cluster, why_unavailable

pytestmark = pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable())

MEBIBYTE = 1 << 20


def assert_all_succeed(outcomes):
    assert [outcome.returncode for outcome in outcomes] == [0] * len(outcomes), [each.stderr for each in outcomes]


def topology_file(folder, sites):
    path = folder / "topology.json"
    path.write_text(json.dumps({"version": 2, "sites": sites, "between_sites": "100us, 200Mb/s"}))
    return {"TUTTI_PROFILE": str(path)}


def test_tune_finds_two_sites_and_a_buffer_then_crosses_once(tutti, build, tmp_path):
    path = tmp_path / "profile.json"
    with Cluster(3, rate="2gbit") as cluster:
        uplink = cluster.put_behind_uplink([1], rate="200mbit")
        assert_all_succeed(cluster.run([tutti.path, "tune", "-e", "64K", "-o", path]))
        assert json.loads(path.read_text())["sites"] == [["host0", "host2"], ["host1"]]

        before = cluster.bytes_through(uplink)
        assert_all_succeed(cluster.run([build / "bin/time_cluster", 4 * MEBIBYTE, 0], env={"TUTTI_PROFILE": str(path)}))
        assert 1 < (cluster.bytes_through(uplink) - before) / (4 * MEBIBYTE) < 1.25  # a ring would need 1.33


SUBGROUP_AND_SURVIVORS = """
import numpy as np, tutti
world = tutti.init()
part = world.split(0 if world.rank > 0 else 1, -world.rank)
if world.rank > 0:
    for group in (part, world.shrink(exclude=[0])):
        values = np.arange(1 << 19, dtype=np.float32) + world.rank
        group.all_reduce(values)
        assert np.array_equal(values, 4 * np.arange(1 << 19, dtype=np.float32) + 10)
"""


def test_subgroups_and_survivors_keep_the_sites_of_a_file(build, tmp_path):
    with Cluster(5) as cluster:
        uplink = cluster.put_behind_uplink([1, 3], rate="10gbit")
        sites = {"west": ["HOST0", "host2.lab.example", "host4"], "east": ["host1.lab.example", cluster.address(3)]}
        env = topology_file(tmp_path, sites)
        env["PYTHONPATH"] = str(build / "python")
        assert_all_succeed(outcomes := cluster.run([sys.executable, "-c", SUBGROUP_AND_SURVIVORS], env=env))
        assert "does not list" not in outcomes[0].stderr
        assert 1 < cluster.bytes_through(uplink) / (2 * 2 * MEBIBYTE) < 1.25


def test_links_that_share_a_full_host_link_open_no_more_connections(tutti):
    command = [tutti.path, "bench", "all_to_all", "-b", "4M", "-e", "4M", "--time", "10ms"]
    with Cluster(2, rate="400mbit") as cluster:
        outcomes = cluster.run(command, 4, env={"TUTTI_DEBUG": "INFO"})
    assert_all_succeed(outcomes)
    assert not any("trying" in outcome.stderr for outcome in outcomes)


@pytest.mark.parametrize(
    ("sites", "warning"),
    [
        ([["host0"], ["host1", "host7"]], "does not list 1 of this group's 3 hosts, such as host2"),
        ([[0, 2], [1, 3]], "numbers 4 hosts and this group has 3"),
    ],
)
def test_a_file_that_does_not_fit_the_job_gets_one_warning(build, tmp_path, sites, warning):
    with Cluster(3) as cluster:
        outcomes = cluster.run([build / "bin/time_cluster", MEBIBYTE, 0], env=topology_file(tmp_path, sites))
    assert_all_succeed(outcomes)
    assert [warning in outcome.stderr for outcome in outcomes] == [True, False, False]
