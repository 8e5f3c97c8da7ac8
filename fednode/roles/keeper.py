"""The model of a coordinator or a peer: where it starts, how it scores, and how it is stored."""

from collections.abc import Mapping
from typing import Any

from fednode.errors import RunError, UsageError
from fednode.jobs import Failure, Score, ScoreJob, State
from fednode.roles.host import Checkpoint
from fednode.roles.node import ENGINE
from fednode.roles.recipe import Recipe
from fednode.roles.role import Role, sendable
from fednode.roles.scoring import Best
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataDescription
from fednode.schemas.layout import LayoutSpec
from fednode.wire.layout import Weights


class Keeper:
    """A role's model, with the parts of its checkpoint that every such role has."""

    def __init__(self, role: Role, config: Config, restored: Checkpoint | None) -> None:
        self._role, self._config = role, config
        self.restored: Mapping[str, Any] = restored.tree if restored else {}
        self.completed = restored.round if restored else 0
        self.best = Best(config, self.restored.get("best"))
        stored = self.restored.get("agreed")
        self.agreed = DataDescription.model_validate_json(stored) if stored else None
        self.state: State = self.restored.get("state", {})
        if self.completed > config.rounds:
            raise UsageError(f"this run is already at round {self.completed}, so rounds cannot be {config.rounds}")

    async def open(self, node: str | None) -> Recipe:
        host = self._role.host
        self.engine = engine = await host.learn(lambda: host.workshop.engine(self._config, node, self.agreed))
        if not self.restored:
            self.weights: Weights = await host.learn(engine.initial_weights)
        elif difference := engine.layout.difference(LayoutSpec.model_validate_json(self.restored["layout"])):
            raise UsageError(f"the model has changed since this run began: {difference}")
        else:
            self.weights = tuple(self.restored["weights"])
        self._fixed = {
            "layout": engine.layout.spec.model_dump_json(),
            "agreed": self.agreed and self.agreed.model_dump_json(),
        }
        return Recipe.of(host, self._config, engine)

    async def score(self, node: str | None, *models: tuple[Weights, State]) -> list[Score | None]:
        """All are asked for at once, so that a simulation can score them together."""
        jobs = [ScoreJob(node, weights, state.get(ENGINE, {})) for weights, state in models]
        scores: list[Score | None] = []
        for pending in [self._role.host.score(self.engine, job) for job in jobs]:
            if isinstance(score := await pending, Failure):
                raise RunError(f"scoring the model raised {score.error}")
            scores.append(score and Score(score.examples, sendable(score.metrics)))
        return scores

    def checkpoint(self, **own: Any) -> Checkpoint:
        common = {"run": self._role.status.run, "weights": self.weights, "state": self.state, "best": self.best.tree}
        return Checkpoint(self.completed, self._fixed | common | own)

    async def hand_over(self) -> None:
        """Puts the last and the best model in the role's outcome."""
        host, outcome, best = self._role.host, self._role.outcome, self.best.tree
        outcome.model = await host.learn(lambda: self.engine.export(self.weights, self.state.get(ENGINE, {})))
        outcome.description = host.workshop.description
        if best:
            outcome.best = await host.learn(
                lambda: self.engine.export(tuple(best["weights"]), best["state"].get(ENGINE, {}))
            )
            outcome.best_round = best["round"]
