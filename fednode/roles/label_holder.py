"""The coordinator in vertical mode: runs the top model on the nodes' embeddings, and returns their gradients.

Vepakomma et al., "Split learning for health", arXiv 1812.00564. Each task carries the gradient for the batch before
it, so a step is one round trip. The task after the last batch closes the round, and asks for the test rows.
"""

from dataclasses import replace
from functools import partial
from itertools import count

from fednode.algorithms.soundness import LARGEST_WEIGHT
from fednode.errors import RunError
from fednode.jobs import State
from fednode.roles.canvass import Question
from fednode.roles.embeddings import as_blob, as_rows
from fednode.roles.host import Checkpoint
from fednode.roles.hub import Hub
from fednode.roles.role import sendable
from fednode.roles.scoring import is_scored
from fednode.schemas.messages import Alignment, Update
from fednode.schemas.records import Chosen, Dropped, RoundEnded
from fednode.wire.layout import Array
from fednode.wire.letters import Blob, Refusal


class LabelHolder(Hub):
    async def run(self) -> None:
        config, host = self.config, self.host
        self._top = top = await host.learn(lambda: host.workshop.top(config))
        host.introduce(config, top)
        self._state: State = self.restored.get("state", {})
        if self.restored:
            self._rows: Array = self.restored["rows"]
        else:
            documents = await self.collect_summaries("to list their rows", len(config.node_ids))
            self._rows = await host.learn(lambda: top.align({node: told.ids or "" for node, told in documents.items()}))
            held = ", ".join(f"node {node} has {len(documents[node].ids or '') // 16:,}" for node in config.node_ids)
            self.notice(f"Aligned {len(self._rows):,} rows: the labels have {top.examples(self.node):,}, {held}")
        ids = await host.learn(lambda: top.take(self._rows))
        self.largest_update = 4 * config.vertical.embedding * max(top.tested, config.train.batch_size)
        await self._save()
        await self.enrol(rounds_left=self.round < config.rounds, alignment=Alignment(ids=ids, training=top.training))
        while self.round < config.rounds:
            self.round += 1
            self.show_progress()
            await self._play()
        await self.gather(Question(self.run_id, self.round, "keep", 0), self.takers())
        model = await host.learn(lambda: top.export(self._state))
        self.outcome = replace(self.outcome, model=model, description=top.description, is_part=True)
        await self.linger()

    async def _play(self) -> None:
        top, before, scored = self._top, replace(self.post.traffic), is_scored(self.config, self.round)
        for attempt in count():
            await self.wait_for("to come online", self.limits.min_nodes, self.available)
            cohort = self.clients.in_order(list(self.available()))
            self.host.report(Chosen(by=self.node, round=self.round, attempt=attempt, nodes=cohort))
            self.note_dropouts(cohort, attempt)
            self._drops: list[Dropped] = []
            loss, active, gradients = await self._train(cohort, attempt)
            # Those that were masked are asked too, so that the score is the whole model's.
            closing = self.clients.in_order(list(self.clients.ready | {*active}))
            embeddings, tickets = await self._exchange(closing, attempt, top.steps, top.tested * scored, gradients)
            if len(active := [node for node in active if node in tickets]) >= self.limits.min_nodes:
                break
            self.try_again(attempt, len(active), self._drops)
        self.clients.counted = self.clients.counted | tickets
        self._state = await self.host.learn(top.state)
        score = await self.host.learn(lambda: top.score(embeddings)) if scored and top.tested else None
        traffic = self.post.traffic
        self.host.report(
            RoundEnded(
                by=self.node,
                round=self.round,
                selected=len(cohort),
                aggregated=active,
                examples=top.training,
                train_metrics={"loss": loss},
                metrics=sendable(score.metrics) if score else {},
                bytes_up=traffic.received - before.received,
                bytes_down=traffic.delivered - before.delivered,
                rejected=self.rejected,
            )
        )
        self.rejected = 0
        await self._save()

    async def _train(self, active: list[str], attempt: int) -> tuple[float, list[str], dict[str, Blob]]:
        """Returns the mean loss, those who stayed to the end, and their last gradients."""
        top, total = self._top, 0.0
        gradients: dict[str, Blob] = {}
        await self.host.learn(lambda: top.begin(self._state, self.round))
        for step in range(top.steps):
            embeddings, _ = await self._exchange(active, attempt, step, top.rows_in(step), gradients)
            if len(active := list(embeddings)) < self.limits.min_nodes:
                return 0, active, {}
            loss, found = await self.host.learn(partial(top.step, step, embeddings))
            if not abs(loss) < LARGEST_WEIGHT:
                raise RunError(f"training diverged in round {self.round}; try a lower train.lr")
            total += loss * top.rows_in(step)
            gradients = {node: as_blob(gradient) for node, gradient in found.items()}
        return total / (top.training * (self.config.train.epochs or 1)), active, gradients

    async def _exchange(
        self, nodes: list[str], attempt: int, step: int, rows: int, gradients: dict[str, Blob]
    ) -> tuple[dict[str, Array], dict[str, str]]:
        """The embeddings of those who answer, and their tickets."""
        question = Question(self.run_id, self.round, "train", attempt, step=step, gradients=gradients)
        canvass = await self.ask(question, nodes, len(nodes))
        embeddings, tickets = {}, {}
        with self.waiting("to train", lambda: list(canvass.awaited)):
            while letters := await canvass.next_answers():
                for letter in letters:
                    assert isinstance(letter.body, Update)
                    try:
                        embeddings[letter.sender] = as_rows(letter.blob, rows, self.config.vertical.embedding)
                        tickets[letter.sender] = letter.body.ticket
                    except Refusal as refusal:
                        self.reject(letter.sender, refusal)
                        canvass.drop(letter.sender, "invalid", str(refusal))
        self._drops += canvass.dropped.values()
        return embeddings, tickets

    async def _save(self) -> None:
        await self.host.save(
            Checkpoint(self.round, {"run": self.run_id, "rows": self._rows, "state": self._state, **self.attendance()})
        )
