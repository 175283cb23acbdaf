"""Jobs that cross a real network stack, and lose their link or a rank."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support import ranks
from support.compare import assert_same_run
from support.machines import two_machines
from support.plugins import once
from support.ranks import layout, needs_mpi
from support.samples import GPT2, text_run
from support.saving import SlowDisk, assert_whole, saving_run, wait_for
from support.tenter import HOST, TEST_PLUGINS

pytestmark = [pytest.mark.slow, needs_mpi]


@pytest.fixture
def machines(work):
    with two_machines(work) as made:
        yield made


def test_a_job_across_two_machines_over_tcp_is_the_local_one(work, machines):
    settings = text_run(work) | layout(2, 1, 2, zero_1=True)
    assert_same_run(work.train(settings, launcher=machines.launcher(2)), ranks.train(work, settings), tolerance=0)
    assert machines.bytes_sent() > 4 * 5 * 3 * GPT2["n_embd"] * 4


def state_of(pid):
    """Z once it has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


class Job:
    """It comes to a halt on its last rank, which is on the far machine: in step 5, or in writing step 4's checkpoint.
    Each rank has a log of its own, since nothing crosses a link that is cut."""

    def __init__(self, work, machines, each, settings, in_save):
        self.settings, self.count = settings | {"output_dir": str(work.path("-out"))}, 2 * each
        self.files, self.disk = work.path("-rank"), SlowDisk(work, "*/step-4.partial/model-*") if in_save else None
        last = " ".join(f"'{name}={value}'" for name, value in self.disk.env.items()) if in_save else ""
        script = f"""rank=$OMPI_COMM_WORLD_RANK; echo $$ >{self.files}.$rank.pid; exec 2>{self.files}.$rank.log
            [ $rank = {self.count - 1} ] && exec env {last} "$@"; exec "$@" """
        halt = [] if in_save else [f"--hook=loner:rank={self.count - 1},at=5,signal={signal.SIGSTOP}"]
        command = [*machines.launcher(each), "sh", "-c", script, "sh", HOST, "train", work.run_file(self.settings)]
        self.launcher = subprocess.Popen(
            [*map(str, command), "--plugin-dir", TEST_PLUGINS, *halt],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def pid(self, rank):
        file = Path(f"{self.files}.{rank}.pid")
        return int(file.read_text() or 0) if file.exists() else 0

    def log(self, rank):
        return Path(f"{self.files}.{rank}.log").read_text()

    def has_halted(self):
        assert self.launcher.poll() is None, self.launcher.stderr.read()
        if not self.disk:
            return state_of(self.pid(self.count - 1)) == "T"
        return self.disk.writers() and "step 6/6" in self.log(0)

    def go_on(self):
        self.disk.release() if self.disk else os.kill(self.pid(self.count - 1), signal.SIGCONT)

    def has_ended(self):
        return all(state_of(self.pid(rank)) == "Z" for rank in range(self.count))


def halted_jobs(work, machines, each, settings):
    jobs = [Job(work, machines, each, settings, in_save) for in_save in (False, True)]
    wait_for(lambda: all(job.has_halted() for job in jobs))
    return jobs


def assert_they_resume_exactly(work, machines, each, settings, jobs):
    unbroken = ranks.train(work, settings)
    for job in jobs:
        for checkpoint in Path(job.settings["output_dir"]).glob("checkpoints/step-?"):
            assert_whole(checkpoint)
        resumed = work.train(job.settings | {"collective_timeout": 60}, "--resume", launcher=machines.launcher(each))
        assert re.search(f"from the checkpoint of step {'2' if job.disk else '[24]'}", resumed.stderr)
        assert resumed.checkpoints() == ["step-4", "step-6"]
        assert_same_run(resumed, unbroken, tolerance=0)


@once
def test_when_the_link_is_cut_in_a_step_or_a_save_every_rank_ends_and_says_so(work, machines):
    settings = saving_run(work, collective_timeout=2) | layout(2, zero_stage=3)
    jobs = halted_jobs(work, machines, 1, settings)
    machines.link("down")
    for job in jobs:
        job.go_on()
    wait_for(lambda: all(job.has_ended() for job in jobs), seconds=30)
    machines.link("up")  # mpirun stays until it has reached the far machine, or TCP gives up
    for job in jobs:
        for rank in range(2):
            cause = f"error: rank {rank} has waited for rank {1 - rank} for over 2 s (collective_timeout)"
            assert cause in job.log(rank) and "the network" in job.log(rank)
            assert not job.disk or "with a checkpoint being written" in job.log(rank)
    assert all(job.launcher.communicate(timeout=60) and job.launcher.returncode for job in jobs)
    assert_they_resume_exactly(work, machines, 1, settings, jobs)


@once
@pytest.mark.parametrize(("each", "victim"), [(1, 0), (2, 3)], ids=["the first", "a far one"])
def test_when_a_rank_is_killed_in_a_step_or_a_save_all_end_and_the_launcher_names_it(work, machines, each, victim):
    settings = saving_run(work, collective_timeout=60) | layout(2, 1, each, zero_1=True)
    jobs = halted_jobs(work, machines, each, settings)
    for job in jobs:
        os.kill(job.pid(victim), signal.SIGKILL)
    for job in jobs:
        said = job.launcher.communicate(timeout=30)[1]
        assert job.launcher.returncode == 128 + signal.SIGKILL and re.search(f"rank {victim} with PID.*signal 9", said)
    wait_for(lambda: not machines.processes(), seconds=10)
    assert_they_resume_exactly(work, machines, each, settings, jobs)
