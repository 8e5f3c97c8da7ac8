"""A joined node, which learns only from the plan whether it holds rows or columns."""

from fednode.roles.client import Client
from fednode.roles.column_holder import ColumnHolder
from fednode.schemas.config import Config
from fednode.schemas.messages import PlanDocument, SummaryDocument, Task
from fednode.wire.letters import Letter


def trade_of(config: Config) -> type[Client] | type[ColumnHolder]:
    return ColumnHolder if config.mode == "vertical" else Client


class Device(Client, ColumnHolder):
    async def summarise(self, config: Config) -> SummaryDocument:
        return await trade_of(config).summarise(self, config)

    async def prepare(self, config: Config, document: PlanDocument) -> None:
        self._trade = trade_of(config)
        await self._trade.prepare(self, config, document)

    async def serve(self, letter: Letter, task: Task) -> None:
        await self._trade.serve(self, letter, task)
