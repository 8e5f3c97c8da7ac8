"""A node in vertical mode: embeds its columns of each batch, and learns from the gradients that come back."""

from dataclasses import replace

from fednode.errors import UsageError
from fednode.roles.embeddings import as_blob, as_rows
from fednode.roles.member import Member
from fednode.roles.scoring import is_scored
from fednode.schemas.config import Config
from fednode.schemas.messages import PlanDocument, Receipt, SummaryDocument, Task, Update
from fednode.wire.letters import Letter, Refusal


class ColumnHolder(Member):
    """Whatever does not follow on from the last step starts again from the last round that counted."""

    async def summarise(self, config: Config) -> SummaryDocument:
        ids = await self.host.learn(lambda: self.host.workshop.bottom(config, self.node).hashed_ids())
        return SummaryDocument(v=1, ids=ids)

    async def prepare(self, config: Config, document: PlanDocument) -> None:
        if (alignment := document.alignment) is None:
            raise UsageError("the coordinator's plan is not for vertical mode")
        self._bottom = bottom = await self.host.learn(lambda: self.host.workshop.bottom(config, self.node))
        await self.host.learn(lambda: bottom.align(alignment.ids, alignment.training))
        self.host.introduce(config, bottom)
        self._config, self.largest_task = config, 4 * config.train.batch_size * config.vertical.embedding
        self._embedded: tuple[tuple[int, int, int], int] | None = None
        """The round, attempt and step that it last answered, and that batch's rows."""

    async def serve(self, letter: Letter, task: Task) -> None:
        self.enter(letter.round)
        node, bottom, step, last = self.node, self._bottom, task.step or 0, self._embedded
        state, self._embedded, gradient = self.commit(task.counted), None, None
        if task.action != "train":
            model = await self.host.learn(lambda: bottom.export(state))
            self.outcome = replace(self.outcome, model=model, description=bottom.description, is_part=True)
            self.send(letter.run, letter.round, Receipt(ticket=task.ticket))
            return
        if step == 0 and self.faults.drops(node, self.round, task.attempt):
            self.post.cut(self.faults.of(node).downtime or 0)
            self.decline(letter, task, "dropout")
            return
        if last and last[0] == (self.round, task.attempt, step - 1) and letter.blob:
            try:
                gradient = as_rows(letter.blob, last[1], self._config.vertical.embedding)
            except Refusal as refusal:
                self.reject(letter.sender, refusal)
                self.decline(letter, task, "invalid", str(refusal))
                return
        else:
            await self.host.learn(lambda: bottom.begin(state, letter.round))
        began, scored = self.host.now(), is_scored(self._config, self.round)
        embeddings = await self.host.learn(lambda: bottom.advance(gradient, step, scored=scored))
        if closing := step >= bottom.steps:
            await self.keep_state(task.ticket, await self.host.learn(bottom.state))
        else:
            await self.host.pace(len(embeddings))
            if delay := self.faults.straggling(node, self.round, task.attempt, self.host.now() - began):
                await self.sleep(delay)
        self._embedded = None if closing else ((self.round, task.attempt, step), len(embeddings))
        self.send(
            letter.run,
            letter.round,
            Update(ticket=task.ticket, examples=len(embeddings), stateful=closing),
            as_blob(embeddings),
        )
