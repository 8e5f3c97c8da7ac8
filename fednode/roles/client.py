"""A node in horizontal mode: trains, scores or keeps the model that each task brings."""

from functools import partial

from fednode.errors import UsageError
from fednode.jobs import Engine, Failure, ScoreJob, State
from fednode.roles.member import Member
from fednode.roles.node import ENGINE, Work
from fednode.roles.outgoing import pack_update
from fednode.roles.recipe import Recipe
from fednode.roles.role import sendable
from fednode.schemas.config import Config
from fednode.schemas.layout import LayoutSpec
from fednode.schemas.messages import (
    PlanDocument,
    Receipt,
    SummaryDocument,
    Task,
    Update,
)
from fednode.schemas.records import NodeTrained
from fednode.wire.editions import Replica
from fednode.wire.layout import Weights
from fednode.wire.letters import Letter, Refusal


def check_layout(engine: Engine, node: str, planned: LayoutSpec) -> None:
    if difference := engine.layout.difference(planned):
        raise UsageError(f"node {node}'s model is not the coordinator's: {difference}")


class Client(Member):
    async def summarise(self, config: Config) -> SummaryDocument:
        summary = await self.host.learn(lambda: self.host.workshop.summarise(config, self.node))
        return SummaryDocument(v=1, summaries={self.node: summary})

    async def prepare(self, config: Config, document: PlanDocument) -> None:
        engine = await self.host.learn(lambda: self.host.workshop.engine(config, self.node, document.description))
        check_layout(engine, self.node, document.layout or LayoutSpec(tensors=()))
        self.brief(Recipe.of(self.host, config, engine))

    def brief(self, recipe: Recipe) -> None:
        self.recipe, self.largest_task, self._replica = recipe, recipe.coder.largest_blob, Replica()
        self.tells_errors = not (recipe.privacy and recipe.privacy.on_node)  # An error may quote the data.

    async def serve(self, letter: Letter, task: Task) -> None:
        self.enter(letter.round)
        recipe, coder = self.recipe, self.recipe.coder
        if letter.blob is None or task.edition is None or not self._replica.can_read(task.edition):
            self.decline(letter, task, "unknown_base" if letter.blob else "invalid")
            return
        try:
            received = await self.host.compute(partial(self._replica.read, coder, task.edition, letter.blob))
        except Refusal as refusal:
            self.reject(letter.sender, refusal)
            self.decline(letter, task, "unknown_base" if task.edition.base else "invalid", str(refusal))
            return
        letter.blob = None
        if coder.uses_base:
            self._replica = Replica(task.edition.name, received)
        state = self.commit(task.counted)
        if task.action == "train":
            await self._train(letter, task, received, state)
            return
        score, weights, own = None, received[: len(recipe.engine.layout.parts)], state.get(ENGINE, {})
        if task.action == "keep":
            self.outcome.model = await self.host.learn(lambda: recipe.engine.export(weights, own))
            self.outcome.description = self.host.workshop.description
        elif not recipe.privacy:  # A score would tell of the node's data, without noise.
            score = await self.host.score(recipe.engine, ScoreJob(self.node, weights, own))
        if isinstance(score, Failure):
            self.decline(letter, task, "error", score.error)
        else:
            examples, metrics = (score.examples, sendable(score.metrics)) if score else (0, {})
            self.send(letter.run, letter.round, Receipt(ticket=task.ticket, examples=examples, metrics=metrics))

    async def _train(self, letter: Letter, task: Task, received: Weights, state: State) -> None:
        recipe, began = self.recipe, self.host.now()
        guarded = recipe.privacy is not None and recipe.privacy.on_node
        if guarded and self.memory["releases"] >= recipe.config.rounds:
            self.decline(letter, task, "error", "its privacy budget is spent")
            return
        weights, extra = (received[:-1], received[-1]) if recipe.algorithm.has_extra else (received, None)
        work = await self.train(weights, extra, state, task.attempt)
        if not isinstance(work, Work):
            self.decline(letter, task, *(("error", work.error) if work else ("dropout", "")))
            return
        trained, seconds, metrics = work.trained, self.host.now() - began, sendable(work.trained.metrics)
        blob, kept = await self.host.compute(partial(pack_update, recipe, work, received))
        self.memory["releases"] += guarded
        if kept or guarded:
            await self.keep_state(task.ticket, kept)
        if guarded:
            update = Update(ticket=task.ticket, examples=1, stateful=bool(kept))
        else:
            update = Update(
                ticket=task.ticket,
                examples=trained.examples,
                metrics=metrics,
                steps=trained.steps,
                seconds=seconds,
                stateful=bool(kept),
            )
        self.send(letter.run, letter.round, update, blob)
        if self.own_folder:
            node, examples = self.node, trained.examples
            self.host.report(
                NodeTrained(
                    by=node,
                    round=self.round,
                    node=node,
                    examples=examples,
                    seconds=seconds,
                    metrics=metrics,
                    bytes=blob.size,
                )
            )
