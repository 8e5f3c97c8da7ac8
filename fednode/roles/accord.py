"""How peers come to agree, before round 1: on their settings, on their data's description, and on their model."""

from collections.abc import Sequence

from fednode.errors import RunError, UsageError
from fednode.roles.keeper import Keeper
from fednode.roles.role import Role
from fednode.schemas.config import Config
from fednode.schemas.dataset import DataSummary
from fednode.schemas.layout import LayoutSpec
from fednode.schemas.messages import Status, Summary, SummaryDocument
from fednode.wire.letters import Blob, Letter, Refusal, Sent, dump

PARTING_SECONDS = 1.0
"""A peer that refuses a neighbour stays this long, so that the neighbour finds the reason too."""


class Accord:
    def __init__(self, role: Role, config: Config, keeper: Keeper, neighbours: Sequence[str]) -> None:
        self._role, self._config, self._keeper, self._neighbours = role, config, keeper, neighbours
        self._summaries: dict[str, DataSummary] = {}
        self._told: dict[str, Sent] = {}
        self._refused: set[str] = set()
        self.settled = bool(keeper.completed)
        """A peer that has begun its rounds only shuts a mismatched neighbour out. Until then it fails."""

    async def agree_on_data(self) -> None:
        """Passes summaries on until it has every peer's, or a neighbour sends what they came to."""
        role, keeper, config = self._role, self._keeper, self._config
        if keeper.agreed is None:
            self._learn({role.node: await role.host.learn(lambda: role.host.workshop.summarise(config, role.node))})

            def missing() -> list[str]:
                return [node for node in config.node_ids if node not in self._summaries]

            with role.waiting("to describe their data", missing):
                if not await role.until(lambda: keeper.agreed or not missing(), config.round.patience):
                    raise RunError(
                        f"after {config.round.patience:g} s (round.patience), peer {missing()[0]} has not come"
                    )
            keeper.agreed = keeper.agreed or await role.host.learn(
                lambda: role.host.workshop.agree(config, self._summaries)
            )
        self._tell(self._neighbours)

    def accepts(self, node: str, status: Status, *, new: bool) -> bool:
        """Whether an online neighbour belongs to the same federation. `new` means a process not seen before."""
        mine = self._role.status
        if status.role != "peer" or status.settings != mine.settings:
            keys = [key for key in mine.settings if mine.settings[key] != status.settings.get(key)]
            self._refuse(
                node, status, f"peer {node}'s settings differ from peer {self._role.node}'s in: {', '.join(keys)}"
            )
            return False
        if status.layout and mine.layout and status.layout != mine.layout:
            self._tell([node], self._keeper.engine.layout.spec)
            return False
        if new and (self._summaries or self._keeper.agreed):
            self._tell([node])
        return True

    def on_letter(self, letter: Letter, status: Status) -> None:
        try:
            document = letter.document(SummaryDocument)
        except Refusal as refusal:
            self._role.reject(letter.sender, refusal)
            return
        if document.layout and self._role.status.layout:
            if difference := self._keeper.engine.layout.difference(document.layout):
                self._refuse(
                    letter.sender, status, f"peer {self._role.node}'s model is not peer {letter.sender}'s: {difference}"
                )
        elif self._keeper.agreed is None:
            self._keeper.agreed = document.description
            self._learn(
                {node: summary for node, summary in document.summaries.items() if node in self._config.node_ids}
            )
            self._role.wake()

    def _learn(self, summaries: dict[str, DataSummary]) -> None:
        if summaries.keys() - self._summaries.keys():
            self._summaries = summaries | self._summaries
            self._tell(self._neighbours)

    def _tell(self, nodes: Sequence[str], layout: LayoutSpec | None = None) -> None:
        role, agreed = self._role, self._keeper.agreed
        document = SummaryDocument(v=1, summaries={} if agreed else self._summaries, description=agreed, layout=layout)
        assert role.status.run
        letter = Letter(role.node, role.status.run, 0, Summary(), Blob.of(dump(document)))
        for node in nodes:
            if node in self._told:
                self._told[node].withdraw()
            self._told[node] = role.post.send(letter, (node,))

    def _refuse(self, node: str, status: Status, reason: str) -> None:
        if status.instance not in self._refused:
            self._refused.add(status.instance)
            if self.settled:
                self._role.notice(f"Refused: {reason}")
            else:
                self._role.host.after(PARTING_SECONDS, lambda: self._role.fail(UsageError(reason)))
