"""Compression with the default cost model, on hosts that are network namespaces."""

import json
import sys

import pytest
from support.namespaces import Cluster, wait_all, why_unavailable

pytestmark = pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable())

BYTES = 4 << 20
PROGRAM = f"""
import hashlib, json, numpy as np, tutti
world = tutti.init()
inputs = np.random.default_rng(0).standard_normal((world.size, {BYTES // 4}), np.float32)
exact, result = inputs.sum(axis=0, dtype=np.float64), inputs[world.rank]
world.all_reduce(result)
error = np.linalg.norm(result - exact) / np.linalg.norm(exact)
sent = world.ledger().between_hosts.bytes_sent
print(json.dumps(dict(bits=hashlib.sha1(result).hexdigest(), error=error, sent=sent)))
world.barrier()
"""


@pytest.fixture
def environment(build):
    return {"PYTHONPATH": str(build / "python"), "OPENBLAS_NUM_THREADS": "1"}


@pytest.mark.parametrize("algorithm", ["auto", "ring"])
def test_ranks_beside_a_compressed_link_get_the_same_bits_and_the_ledger_counts_the_wire(environment, algorithm):
    settings = {**environment, "TUTTI_COMPRESSION": "int8", "TUTTI_ALGORITHM": algorithm}
    with Cluster(2) as cluster:
        outcomes = cluster.run([sys.executable, "-c", PROGRAM], [3, 1], env=settings)
        on_wire = sum(host.sent_bytes()["eth0"] for host in cluster.hosts)
    assert [outcome.stderr for outcome in outcomes] == [""] * 4
    ranks = [json.loads(outcome.stdout) for outcome in outcomes]
    assert len({rank["bits"] for rank in ranks}) == 1
    assert 1e-3 < ranks[0]["error"] < 1e-2
    assert 1 < on_wire / sum(rank["sent"] for rank in ranks) < 1.2
    assert on_wire < BYTES


def test_ranks_whose_settings_differ_get_a_mismatch(environment):
    with Cluster(2) as cluster:
        command = ["sh", "-c", '[ "$RANK" = 0 ] || export TUTTI_COMPRESSION=fp8; exec "$0" -c "$1"']
        outcomes = wait_all(cluster.start([*command, sys.executable, PROGRAM], env=environment), timeout=60)
    for outcome in outcomes:
        assert "Mismatch" in outcome.stderr and "TUTTI_COMPRESSION=fp8" in outcome.stderr
