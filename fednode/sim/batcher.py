"""Puts work off until its first result is due, and then does all that is pending in one call to the engine."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from fednode.flow import Pending
from fednode.jobs import Engine, Failure, Score, ScoreJob, Trained, TrainJob
from fednode.sim.fleet import Fleet
from fednode.sim.timeline import Timeline

BATCH_BYTES = 512 * 1024 * 1024


@dataclass(slots=True, eq=False)
class Order:
    engine: Engine
    job: TrainJob
    pending: Pending[Trained | Failure]
    result: Trained | Failure | None = None


class Batcher:
    def __init__(self, timeline: Timeline, fleet: Fleet) -> None:
        self._timeline, self._fleet = timeline, fleet
        self._untrained: dict[Order, None] = {}
        self._ending: dict[float, list[Order]] = {}
        self._unscored: defaultdict[Engine, list[tuple[ScoreJob, Pending[Score | Failure | None]]]] = defaultdict(list)

    def train(self, engine: Engine, job: TrainJob) -> Pending[Trained | Failure]:
        order = Order(engine, job, Pending())
        workload = engine.workload(job.node) if self._fleet.has_devices else 0
        if workload is None:  # A learner says how much it did only afterwards.
            order.result = engine.train([job])[0]
            workload = order.result.examples if isinstance(order.result, Trained) else 0
        else:
            self._untrained[order] = None
        seconds = self._fleet.training_seconds(engine, job.node, workload)
        end = self._timeline.time + seconds
        if end not in self._ending:
            self._ending[end] = []
            self._timeline.after(seconds, partial(self._end, end))
        self._ending[end].append(order)
        return order.pending

    def _end(self, time: float) -> None:
        orders = self._ending.pop(time)
        for index, order in enumerate(orders):
            if order.pending.abandoned:
                self._untrained.pop(order, None)
                continue
            if order.result is None:
                if index:  # The results so far are taken up first, which frees their memory.
                    self._ending[time] = orders[index:]
                    self._timeline.after(0, partial(self._end, time))
                    return
                self._run_batch(order)
            assert order.result
            result, order.result = order.result, None
            order.pending.resolve(result)

    def _run_batch(self, first: Order) -> None:
        engine, batch = first.engine, [first]
        room = BATCH_BYTES // max(1, engine.layout.nbytes)
        for order in self._untrained:
            if len(batch) >= room or order.engine is not engine:
                break
            if order is not first and not order.pending.abandoned:
                batch.append(order)
        for order, result in zip(batch, engine.train([order.job for order in batch]), strict=True):
            order.result = result
            del self._untrained[order]

    def score(self, engine: Engine, job: ScoreJob) -> Pending[Score | Failure | None]:
        if not self._unscored:
            self._timeline.after(0, self._score_all)
        pending: Pending[Score | Failure | None] = Pending()
        self._unscored[engine].append((job, pending))
        return pending

    def _score_all(self) -> None:
        unscored, self._unscored = self._unscored, defaultdict(list)
        for engine, orders in unscored.items():
            for (_, pending), score in zip(orders, engine.score([job for job, _ in orders]), strict=True):
                pending.resolve(score)
