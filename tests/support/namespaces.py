"""A cluster on one machine: each host is a set of namespaces, and all hang on a switch in a namespace of its own.

    with Cluster(hosts=2, rate="1gbit") as cluster:
        outcomes = cluster.run(["tutti", "bench"], ranks_per_host=2)

No namespace has a route out, or a name. Each lives only as long as a child process that waits on a pipe from this one,
so nothing is left behind even if this process is killed. Tests skip on `why_unavailable()`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Command = Sequence[str | Path]
Order = Literal["block", "round-robin"]

MOST_HOSTS = 250
MASTER_PORT = 29500
# A shaped link passes this much at once: two of the kernel's largest packets. Less would lose rate to late timers.
BURST = "136kb"
QUEUE = "20ms"
FLOW_CLASSES = 256
# A host sees its own interfaces in /sys, and knows no name server.
HOST_SCRIPT = """
echo "$0" > /proc/sys/kernel/hostname
mount -t sysfs sysfs /sys
[ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf
ip link set lo up
echo up
exec cat
"""


@functools.cache
def why_unavailable() -> str:
    """Why no Cluster can be made here; empty if one can."""
    missing = [tool for tool in ("ip", "tc", "nft", "unshare", "nsenter", "setpriv") if not shutil.which(tool)]
    if missing:
        return f"needs {', '.join(missing)} on PATH, from the packages iproute2, nftables and util-linux"
    trial = "mount -t sysfs sysfs /sys && ip link add type veth && ip link add type bridge"
    probe = subprocess.run(["unshare", "--net", "--uts", "--mount", "sh", "-c", trial], capture_output=True, text=True)
    return f"needs the privilege to make network namespaces: {probe.stderr.strip()}" if probe.returncode else ""


class Host:
    """Network, host-name and mount namespaces. Files and process ids are those of the machine."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-ec", HOST_SCRIPT, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self._holder.pid
        if not self._holder.stdout or not self._holder.stdout.readline():
            self.close()
            raise RuntimeError(f"cannot make the namespaces of {name}")

    def close(self) -> None:
        self._holder.kill()
        self._holder.communicate()

    def wrap(self, command: Command) -> list[str]:
        """A command line that becomes `command` on this host, with the same process id."""
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", f"--wd={Path.cwd()}"]
        return [*enter, "setpriv", "--pdeathsig=KILL", *map(str, command)]

    def run(self, *command: str, stdin: str = "") -> str:
        done = subprocess.run(self.wrap(command), input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)} failed on {self.name}: {done.stderr}")
        return done.stdout

    def batch(self, tool: Literal["ip", "tc"], lines: Sequence[str]) -> None:
        self.run(tool, "-batch", "-", stdin="\n".join(lines) + "\n")

    def sent_bytes(self) -> dict[str, int]:
        """By interface, without loopback."""
        rows = (line.replace(":", " ").split() for line in Path(f"/proc/{self.pid}/net/dev").read_text().splitlines())
        return {row[0]: int(row[9]) for row in rows if row[0].startswith("eth")}


@dataclass(frozen=True)
class Outcome:
    returncode: int
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Rank:
    process: subprocess.Popen[bytes]
    stdout: Path  # both grow while it runs
    stderr: Path

    def wait(self, timeout: float) -> Outcome:
        return Outcome(self.process.wait(timeout), self.stdout.read_text(), self.stderr.read_text())


def wait_all(ranks: Sequence[Rank], timeout: float) -> list[Outcome]:
    deadline = time.monotonic() + timeout
    return [rank.wait(max(deadline - time.monotonic(), 0)) for rank in ranks]


def bucket(rate: str) -> str:
    return f"root tbf rate {rate} burst {BURST} latency {QUEUE}"


def deal(ranks_per_host: Sequence[int], order: Order) -> list[int]:
    """The host of each rank."""
    places = [(local_rank, host) for host, ranks in enumerate(ranks_per_host) for local_rank in range(ranks)]
    return [host for _, host in (places if order == "block" else sorted(places))]


class Cluster(contextlib.AbstractContextManager["Cluster"]):
    """Hosts host0, host1... with interfaces eth0, eth1..., each number on a network of its own.

    `rate`, as in "1gbit", limits every link in each direction.
    """

    def __init__(
        self, hosts: int, *, rate: str | None = None, ipv4: bool = True, ipv6: bool = False, interfaces: int = 1
    ) -> None:
        if not 1 <= hosts <= MOST_HOSTS:
            raise ValueError(f"a cluster has 1 to {MOST_HOSTS} hosts, not {hosts}")
        self._ipv4, self._ipv6 = ipv4, ipv6
        self._networks = range(interfaces)
        self._jobs = 0
        self._cleanup = contextlib.ExitStack()
        with self._cleanup:
            self._logs = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tutti-cluster-")))
            self._switch = self._add_host("switch")
            self.hosts = [self._add_host(f"host{index}") for index in range(hosts)]
            self._wire()
            if rate:
                for host in range(hosts):
                    self.shape(host, rate)
            self._cleanup = self._cleanup.pop_all()

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def address(self, host: int, interface: int = 0, *, ipv6: bool = False) -> str:
        return f"fd77:{interface + 1}::{host + 1}" if ipv6 or not self._ipv4 else f"10.77.{interface}.{host + 1}"

    def shape(self, host: int, rate: str) -> None:
        self.hosts[host].batch("tc", [f"qdisc replace dev eth{net} {bucket(rate)}" for net in self._networks])
        self._switch.batch("tc", [f"qdisc replace dev port{host}-{net} {bucket(rate)}" for net in self._networks])

    def cap_flows(self, rate: str, per_flow: str) -> None:
        """Limits what each interface sends to `rate`, and each TCP connection in that to `per_flow`.

        Connections are told apart by a hash of their ports, so now and then two share a limit.
        """
        first, tail = 0x100, f"cburst {BURST} quantum 65536"
        lines = []
        for net in self._networks:
            lines.append(f"qdisc replace dev eth{net} root handle 1: htb")
            lines.append(f"class add dev eth{net} parent 1: classid 1:1 htb rate {rate} burst {BURST} {tail}")
            lines += [
                f"class add dev eth{net} parent 1:1 classid 1:{first + flow:x} htb rate 8kbit ceil {per_flow} {tail}"
                for flow in range(FLOW_CLASSES)
            ]
        rule = f"meta priority set jhash tcp sport . tcp dport mod {FLOW_CLASSES} offset {0x10000 + first}"
        table = f"table inet flows {{ chain output {{ type filter hook postrouting priority 0; {rule}; }}; }}\n"
        for host in self.hosts:
            host.batch("tc", lines)
            host.run("nft", "-f", "-", stdin=table)

    def put_behind_uplink(self, hosts: Sequence[int], *, rate: str) -> str:
        """Moves `hosts` to a switch of their own, which one link joins to the rest. Returns that link's name."""
        inner, outer, bridge = (f"{name}{hosts[0]}" for name in ("up", "down", "site"))
        wiring = [
            f"link add {bridge} up type bridge mcast_snooping 0",
            f"link add {inner} type veth peer name {outer}",
            f"link set {outer} master bridge0 up",
        ]
        ports = [inner, *(f"port{host}-0" for host in hosts)]
        self._switch.batch("ip", wiring + [f"link set {port} master {bridge} up" for port in ports])
        self._switch.batch("tc", [f"qdisc replace dev {end} {bucket(rate)}" for end in (inner, outer)])
        return inner

    def bytes_through(self, uplink: str) -> int:
        """Outwards."""
        return int(self._switch.run("cat", f"/sys/class/net/{uplink}/statistics/tx_bytes"))

    def cut_off(self, host: int) -> None:
        """Drops all packets to and from `host` in silence. Its interfaces stay up."""
        self._switch.batch("ip", [f"link set port{host}-{net} nomaster" for net in self._networks])

    def reconnect(self, host: int) -> None:
        self._switch.batch("ip", [f"link set port{host}-{net} master bridge{net}" for net in self._networks])

    def delay(self, host: int, *, round_trip: float) -> None:
        """From now on, packets between `host` and the others take so many seconds there and back."""
        for net in self._networks:
            near, far, bridge = (f"{name}{host}-{net}" for name in ("near", "far", "own"))
            script = Path(__file__).with_name("delay_line.py")
            line = self._switch.wrap([sys.executable, script, near, far, str(round_trip / 2)])
            process = self._cleanup.enter_context(subprocess.Popen(line, stdout=subprocess.PIPE))
            self._cleanup.callback(process.kill)
            if not process.stdout or not process.stdout.readline():
                raise RuntimeError("cannot make a delay line")
            wiring = [f"link add {bridge} up type bridge mcast_snooping 0", f"link set {far} master bridge{net} up"]
            self._switch.batch(
                "ip", wiring + [f"link set {end} master {bridge} up" for end in (near, f"port{host}-{net}")]
            )

    def use_jumbo_frames(self) -> None:
        """On all that is wired so far. A delay line passes 1 Gbit/s only with these."""
        for host in (self._switch, *self.hosts):
            names = host.run("ls", "/sys/class/net").split()
            host.batch("ip", [f"link set {name} mtu 9000" for name in names if name != "lo"])

    def lose_packets(self, percent: float) -> None:
        """From now on, each host drops that share of the packets from other hosts."""
        rule = f'iifname != "lo" numgen random mod 10000 < {round(percent * 100)} counter drop'
        table = f"flush ruleset\ntable inet loss {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}\n"
        for host in self.hosts:
            host.batch("ip", [f"link set eth{net} gso_max_segs 1" for net in self._networks])  # real-sized packets
            host.run("nft", "-f", "-", stdin=table)

    def spawn(self, host: int, command: Command, env: Mapping[str, str] | None = None) -> Rank:
        """Starts a process on `host`. It is killed, at the latest, when the cluster closes."""
        logs = Path(tempfile.mkdtemp(dir=self._logs))
        with (logs / "out").open("wb") as stdout, (logs / "err").open("wb") as stderr:
            line, environment = self.hosts[host].wrap(command), {**os.environ, **(env or {})}
            process = subprocess.Popen(line, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return Rank(process, logs / "out", logs / "err")

    def start(
        self,
        command: Command,
        ranks_per_host: int | Sequence[int] = 1,
        *,
        order: Order = "block",
        env: Mapping[str, str] | None = None,
    ) -> list[Rank]:
        """Starts a job as a launcher would, with RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT and a fresh secret."""
        places = deal([ranks_per_host] * len(self.hosts) if isinstance(ranks_per_host, int) else ranks_per_host, order)
        job = {
            "WORLD_SIZE": str(len(places)),
            "MASTER_ADDR": self.address(places[0]),
            "MASTER_PORT": str(MASTER_PORT + self._jobs),
            "TUTTI_SECRET": secrets.token_hex(16),
            **(env or {}),
        }
        self._jobs += 1
        return [self.spawn(host, command, {**job, "RANK": str(rank)}) for rank, host in enumerate(places)]

    def run(
        self,
        command: Command,
        ranks_per_host: int | Sequence[int] = 1,
        *,
        order: Order = "block",
        env: Mapping[str, str] | None = None,
        timeout: float = 120,
    ) -> list[Outcome]:
        return wait_all(self.start(command, ranks_per_host, order=order, env=env), timeout)

    def _add_host(self, name: str) -> Host:
        return self._cleanup.enter_context(contextlib.closing(Host(name)))

    def _wire(self) -> None:
        wiring = [f"link add bridge{net} up type bridge mcast_snooping 0" for net in self._networks]
        for index, host in enumerate(self.hosts):
            for net in self._networks:
                wiring.append(f"link add port{index}-{net} type veth peer name eth{net} netns {host.pid}")
                wiring.append(f"link set port{index}-{net} master bridge{net} up")
        self._switch.batch("ip", wiring)
        for index, host in enumerate(self.hosts):
            host.batch("ip", [line for net in self._networks for line in self._interface_setup(index, net)])

    def _interface_setup(self, host: int, net: int) -> list[str]:
        lines = [f"link set eth{net} addrgenmode none", f"link set eth{net} up"]
        if self._ipv4:
            lines.append(f"address add {self.address(host, net)}/24 dev eth{net}")
        if self._ipv6:
            lines.append(f"address add {self.address(host, net, ipv6=True)}/64 dev eth{net} nodad")
        return lines
