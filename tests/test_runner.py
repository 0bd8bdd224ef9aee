"""The runner by itself: no terminal, no signals and no sleeping."""

import os
import signal

import pytest
from helpers import assert_whole, checkpoints, dataset, request, runs_of

from lae.runner.events import Advanced, Ended, Queued
from lae.runner.runner import Runner
from multirun_analysis import load

EVERY_EPOCH = "compute.checkpoint_seconds=0 compute.workers=2"


def runner_for(line):
    wanted = request(f"{line} {EVERY_EPOCH}")
    return Runner(wanted.settings, wanted.name, wanted.command), wanted.specs


def test_a_stopped_run_leaves_its_pack_and_goes_on_in_a_later_sweep(store):
    line = f"{dataset()} k=1,2,3 epochs=200 dtype=float64"
    runner, specs = runner_for(line)
    with runner:
        runs = runner.submit(specs)
        for event in runner.events():
            if isinstance(event, Advanced) and event.run is runs[1] and event.progress.epoch >= 3:
                runner.stop(event.run)
    assert [runner.outcomes[run].status for run in runs] == ["finished", "stopped", "finished"]
    assert {run.data.params["k"]: run.info.status for run in runs_of()} == {
        "1": "FINISHED",
        "2": "KILLED",
        "3": "FINISHED",
    }
    assert runs_of("sweep")[0].info.status == "KILLED"
    assert len(checkpoints()) == 1

    again, specs = runner_for(line)
    with again:
        again.submit(specs)
        [queued] = [event for event in again.events() if isinstance(event, Queued)]
    [(_, progress)] = queued.pending
    assert 3 <= progress.epoch < 200
    assert len(runs_of()) == 3
    assert_whole(line)


def test_runs_are_submitted_while_others_train(folder, capfd):
    line = f"{dataset()} epochs=5 dtype=float64"
    runner, specs = runner_for(f"{line} k=1,2,3,4")
    environment, handler = dict(os.environ), signal.getsignal(signal.SIGINT)
    with runner:
        runner.submit(specs[:2])
        for event in runner.events():
            assert signal.getsignal(signal.SIGINT) is handler
            if isinstance(event, Ended) and len(runner.runs) < 4:
                assert runner.submit(specs[: len(runner.runs) + 1]) == runner.runs
    assert (len(load().finished), len(runs_of("sweep"))) == (4, 1)
    assert capfd.readouterr() == ("", "")
    assert_whole(f"{line} k=1,2,3,4")
    assert dict(os.environ) == environment


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "KILLED"), (ZeroDivisionError, "FAILED")])
def test_leaving_early_leaves_nothing_running(store, error, status):
    runner, specs = runner_for(f"{dataset()} epochs=100000")
    with pytest.raises(error), runner:
        runner.submit(specs)
        next(event for event in runner.events() if isinstance(event, Advanced))
        raise error
    assert [run.info.status for run in runs_of() + runs_of("sweep")] == ["KILLED", status]
