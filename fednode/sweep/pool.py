"""Runs a sweep in long-lived processes, so that each pays for its imports and its data once."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from fednode.errors import FednodeError, RunError
from fednode.launch.request import Request
from fednode.processes import core_count
from fednode.schemas.records import RunSummary
from fednode.sweep.grid import RECEIPT, Trial
from fednode.wording import counted, scores_text, time_text

STOP_SECONDS = 5


def run_sweep(trials: Sequence[Trial], processes: int | None, say: Callable[[str], None]) -> dict[Path, FednodeError]:
    """One run's failure does not stop the others. Gives the failures."""
    due = [trial for trial in trials if not trial.is_done()]
    done = len(trials) - len(due)
    if not due:
        say(f"All {done:,} runs are already done")
        return {}
    workers = min(len(due), processes or max(1, core_count() // max(trial.config.train.threads for trial in due)))
    say(f"{len(trials):,} runs{f', of which {done:,} are already done' if done else ''}, {workers} at a time")
    failures: dict[Path, FednodeError] = {}
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        futures = {pool.submit(run_trial, trial): trial for trial in due}
        for number, future in enumerate(as_completed(futures), done + 1):
            path = futures[future].path
            try:
                summary = future.result()
                scores = {name: summary.metrics.get(name) for name in ("accuracy", "loss")}
                outcome = f"{scores_text(scores)}  {counted(summary.rounds, 'round')} in {time_text(summary.seconds)}"
            except FednodeError as error:
                failures[path], outcome = error, f"failed: {error}"
            say(f"{number:>{len(str(len(trials)))}}/{len(trials)}  {path.name}  {outcome.strip()}")
    except BrokenProcessPool:
        raise RunError(
            "a worker died, perhaps for lack of memory. Give the same command to go on, with fewer --processes if so"
        ) from None
    except BaseException:
        _stop_workers()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    return failures


def _stop_workers() -> None:
    workers = multiprocessing.active_children()
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(STOP_SECONDS)
        worker.kill()


def _start_worker() -> None:
    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and decides.
    threading.Thread(target=die_with_parent, daemon=True).start()


def run_trial(trial: Trial) -> RunSummary:
    """In a worker. One that is told to stop leaves its run resumable, and takes no other."""
    from fednode.launch.start import simulate

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second must not cut the last checkpoint short.
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        (trial.path / RECEIPT).unlink(missing_ok=True)
        ending = simulate(Request(trial.source, trial.overrides, trial.path, resume=True, shared_machine=True))
    finally:
        if signal.signal(signal.SIGTERM, before) == signal.SIG_IGN:
            os._exit(130)
    if ending.error:
        raise ending.error
    trial.mark_done()
    return ending.summary
