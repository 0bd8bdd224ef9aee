import contextlib
import os
import random
import signal
import time
from pathlib import Path

import psutil
import pytest
from helpers import assert_whole, background, checkpoints, cli, dataset, runs_of, sweep, wait_for

from lae.interrupts import Interrupted, Interrupts

FAULTS = [  # every run of the tests takes the first five
    ("launcher", signal.SIGINT),
    ("launcher", signal.SIGTERM),
    ("launcher", signal.SIGKILL),
    ("worker", signal.SIGKILL),
    ("group", signal.SIGHUP),
    ("worker", signal.SIGTERM),
    ("group", signal.SIGKILL),
    ("group", signal.SIGINT),
    ("launcher", signal.SIGKILL),
    ("group", signal.SIGTERM),
    ("worker", signal.SIGINT),
]
OFTEN = "compute.checkpoint_seconds=0.1 compute.workers=2"


def session(process):
    """Every living process that the launch started, even if orphaned."""
    found = []
    for member in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(member.pid) == process.pid and member.status() != psutil.STATUS_ZOMBIE:
                found.append(member)
    return found


def workers(process):
    return [worker for child in psutil.Process(process.pid).children() for worker in child.children()]


def test_a_sweep_killed_at_a_random_moment_ends_as_if_unbroken(fault):
    chance = random.Random(fault)
    victim, number = FAULTS[fault % len(FAULTS)]
    line = f"{dataset()} k=1,3 architecture=tied,untied_bias seed=0,1 epochs=30 batch_size=1 dtype=float64"
    with background(f"lae.train -m {line} {OFTEN}") as process:
        # From the start, or from the first checkpoint, so that the moments cover the store's creation and training.
        wait_for(checkpoints if victim == "worker" or fault % 4 else lambda: process.stdout.readline())
        time.sleep(chance.uniform(0, 1.5))
        assert process.poll() is None, "the sweep is too short to be interrupted"
        if victim == "worker":
            chance.choice(workers(process)).send_signal(number)
        else:
            (os.killpg if victim == "group" else os.kill)(process.pid, number)
        output = process.communicate(timeout=200)[0]
        wait_for(lambda: not session(process), 20)
    assert "Traceback" not in output, output
    if victim == "worker":
        assert process.returncode == 0, output
    elif number != signal.SIGKILL:
        assert process.returncode == 128 + number, output
        if Path("mlflow.db").exists():
            assert "RUNNING" not in {run.info.status for run in runs_of() + runs_of("sweep")}
    cli(f"lae.train -m {line}")
    assert_whole(line)
    assert len(runs_of()) == 8
    assert not checkpoints()


def test_an_interrupt_that_a_library_turns_into_another_error_is_still_one():
    with pytest.raises(Interrupted) as caught, Interrupts():
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt as error:
            raise RuntimeError("as type.__new__ does") from error
    assert caught.value.exit_status == 143


def test_only_the_dead_are_mended_and_they_resume(store, capsys):
    data = dataset()
    line = f"{data} epochs=90000 batch_size=1"

    def statuses():
        return [runs_of(kind)[0].info.status for kind in ("sweep", "run")]

    with background(f"lae.train {line} {OFTEN}") as process:
        wait_for(lambda: runs_of() and "loss/test" in runs_of()[0].data.metrics)  # visible while it runs
        sweep(f"{data} epochs=1")
        assert statuses() == ["RUNNING", "RUNNING"]
        process.kill()
        wait_for(lambda: not session(process), 20)
    sweep(f"{data} epochs=1")
    assert statuses() == ["KILLED", "KILLED"]
    sweep(f"{line} dry_run=true")
    assert "(from epoch" in capsys.readouterr().out
