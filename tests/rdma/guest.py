"""A virtual machine with Soft-RoCE, which runs this machine's programs. tools/make_rdma_guest.sh makes its kernel.

Soft-RoCE works only in the first network namespace, so hosts are played by users: ranks of different users take each
other for remote, and share no memory.
"""

import json
import os
import secrets
import select
import shlex
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

PATIENCE = 300  # seconds, for anything that the guest does
FIRST_USER = 1000
RAILS = ("roce0", "roce1")
FUNCTIONS = """
packets() { for rail in roce0 roce1; do cat /sys/class/infiniband/$rail/ports/1/hw_counters/sent_pkts; done; }
await() { until grep -q "$2" "/tmp/$1.out" || [ ! -e "/proc/$(eval echo '$'pid$1)/exe" ]; do sleep 0.3; done; }
"""


@dataclass
class Process:
    command: list
    host: int
    env: dict = field(default_factory=dict)
    setup: str = ":"  # shell commands, run before it


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str

    @property
    def steps(self):
        """Of the `scenario` program, as each ended."""
        return [json.loads(line) for line in self.stdout.splitlines()[1::2]]


@dataclass
class JobResult:
    ranks: list
    packets: dict  # that each adapter sent
    output: str  # of the script


class Guest:
    def __init__(self, image, build, exchange):
        self._exchange = exchange
        self._console = b""
        self._jobs = 0
        command = ["setpriv", "--pdeathsig=KILL", "qemu-system-x86_64", "-accel", "tcg", "-cpu", "Westmere"]
        command += ["-m", "2G", "-nic", "none", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]
        command += ["-kernel", image / "vmlinuz", "-initrd", image / "initramfs"]
        command += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"]
        for tag, path, mode in (("usr", "/usr", "on"), ("build", build, "on"), ("exchange", exchange, "off")):
            share = f"local,path={str(path).replace(',', ',,')},mount_tag={tag},security_model=none,readonly={mode}"
            command += ["-virtfs", f"{share},multidevs=remap"]
        self._qemu = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self._await_prompt()

    def close(self):
        self._qemu.kill()
        self._qemu.communicate()

    def _await_prompt(self):
        start, deadline = len(self._console), time.monotonic() + PATIENCE
        while b"guest: ready" not in self._console[start:]:
            readable = select.select([self._qemu.stdout], [], [], max(deadline - time.monotonic(), 0))[0]
            news = os.read(self._qemu.stdout.fileno(), 1 << 16) if readable else b""
            self._console += news
            if not news:
                self._qemu.kill()
                raise RuntimeError("the guest has hung or ended:\n" + self._console[-4000:].decode(errors="replace"))

    def run(self, script):
        """Returns the folder in which it ran."""
        folder = Path(tempfile.mkdtemp(dir=self._exchange))
        (folder / "script").write_text(FUNCTIONS + script)
        os.write(self._qemu.stdin.fileno(), f"{folder.name}\n".encode())
        self._await_prompt()
        return folder

    def job(self, processes, meanwhile=":", **settings):
        """Runs one process a rank. In `meanwhile`, $pidN is rank N's, and `await N TEXT` waits for it to print that."""
        self._jobs += 1
        shared = {f"TUTTI_{name}": value for name, value in ({"TIMEOUT": "60s", "DEBUG": "INFO"} | settings).items()}
        shared |= {"MASTER_ADDR": "10.78.0.1", "MASTER_PORT": 29500 + self._jobs, "WORLD_SIZE": len(processes)}
        shared |= {"TUTTI_SECRET": secrets.token_hex(16)}
        lines = ["rm -f /tmp/*.out /tmp/*.err /tmp/flag*", "packets > before"]
        for rank, process in enumerate(processes):
            env = [f"{name}={value}" for name, value in (shared | {"RANK": rank} | process.env).items()]
            command = shlex.join(["env", *env, "/usr/bin/setpriv", f"--reuid={FIRST_USER + process.host}"])
            command += " " + shlex.join(map(str, process.command))
            lines.append(f"({process.setup}; exec {command}) > /tmp/{rank}.out 2> /tmp/{rank}.err & pid{rank}=$!")
        lines.append(meanwhile)
        lines += [f"wait $pid{rank}; echo $? > {rank}.status" for rank in range(len(processes))]
        folder = self.run("\n".join([*lines, "packets > after", "cp /tmp/*.out /tmp/*.err ."]))

        def read(name):
            return (folder / name).read_text()

        ranks = [Result(int(read(f"{n}.status")), read(f"{n}.out"), read(f"{n}.err")) for n in range(len(processes))]
        counts = zip(RAILS, read("before").split(), read("after").split(), strict=True)
        result = JobResult(ranks, {rail: int(after) - int(before) for rail, before, after in counts}, read("output"))
        for rank in ranks:
            print(f"exit code {rank.returncode}", rank.stdout, rank.stderr, sep="\n")
        print(result.packets, result.output)
        return result
