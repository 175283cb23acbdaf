"""Two network namespaces that stand for two machines, with a link between them and to nothing else."""

import contextlib
import os
import shutil
import signal
import subprocess

from support.ranks import mpirun
from support.skips import Cause, skip


def ip(*words):
    return subprocess.run(["ip", *words], capture_output=True).returncode == 0


class Machines:
    def __init__(self, work, names):
        self.near, self.far = names
        self.agent = work.path("-agent")  # in place of ssh
        self.agent.write_text(
            f'#!/bin/sh\nshift\nexec ip netns exec {self.far} unshare --uts sh -c "hostname far; $*"\n'
        )
        self.agent.chmod(0o755)

    def launcher(self, each, *options):
        """With so many ranks on each machine."""
        hosts = ["--host", f"192.0.2.1:{each},192.0.2.2:{each}", "--mca", "plm_rsh_agent", self.agent]
        return [
            "ip",
            "netns",
            "exec",
            self.near,
            *mpirun(2 * each, *hosts, "-x", "ASAN_OPTIONS", *options, interface="wire"),
        ]

    def link(self, state):
        assert ip("-n", self.far, "link", "set", "wire", state)

    def bytes_sent(self):
        return int(
            subprocess.check_output(["ip", "netns", "exec", self.far, "cat", "/sys/class/net/wire/statistics/tx_bytes"])
        )

    def processes(self):
        """Only this test has started any there."""
        return [
            int(pid)
            for name in (self.near, self.far)
            for pid in subprocess.check_output(["ip", "netns", "pids", name]).split()
        ]

    def end_processes(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def two_machines(work):
    names = [f"tenter-{os.getpid()}-{i}" for i in range(2)]
    try:
        made = shutil.which("ip") and all(ip("netns", "add", name) for name in names)
        if not (made and ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])):
            skip(Cause.NO_NETWORK_NAMESPACE)
        for i, name in enumerate(names):
            assert ip("-n", name, "address", "add", f"192.0.2.{i + 1}/24", "dev", "wire")
            assert ip("-n", name, "link", "set", "wire", "up") and ip("-n", name, "link", "set", "lo", "up")
        machines = Machines(work, names)
        try:
            yield machines
        finally:
            machines.end_processes()
    finally:
        for name in names * bool(shutil.which("ip")):
            ip("netns", "delete", name)
