"""What a process holds open while it takes part in a run: its folder, and whatever shows the run."""

import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal

from fednode.jobs import Described
from fednode.launch.plan import describe
from fednode.launch.request import Request
from fednode.learning.workshop import LocalWorkshop
from fednode.report.extra import FOR_PAGES, require
from fednode.roles.cast import Cast
from fednode.runs.folder import RunFolder
from fednode.runs.recorder import Recorder
from fednode.schemas.config import Config
from fednode.schemas.records import Overview, RunSummary
from fednode.schemas.sharing import nest, shared_settings


class Session(ExitStack):
    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request = request
        if request.dashboard:
            require("The dashboard", *FOR_PAGES)
        if request.tensorboard:
            require("--tensorboard", "tensorboard")

    def open(
        self,
        place: Path | str,
        config: Config | None,
        transport: Literal["mqtt", "simulated"],
        hosts: str,
        leaders: Sequence[str],
    ) -> Recorder:
        summary = RunSummary(status="running", transport=transport, hosts=hosts)
        folder = RunFolder(place, summary, config, resume=self._request.resume)
        self.callback(folder.release)
        self.recorder = Recorder(folder, summary, leaders, self._request.watcher)
        return self.recorder

    def cast(self, config: Config, *, joined: bool = False) -> Cast:
        checkpoints = self.recorder.folder.checkpoints
        cast = Cast(config, checkpoints, secrets.token_hex(6), joined=joined)
        checkpoints.clear()  # Or the restored weights would stay in memory for the whole run.
        return cast

    def overview(self, config: Config, workshop: LocalWorkshop) -> Overview:
        classes = list(workshop.description.classes) if workshop.description else []
        settings = nest(shared_settings(config))
        return Overview(time=time.time(), by="", round=0, settings=settings, classes=classes, labels=workshop.labels)

    def introduce(self, config: Config, workshop: LocalWorkshop, engine: Described, where: str) -> Overview:
        """Records and shows what the run is about to do."""
        recorder, request, overview = self.recorder, self._request, self.overview(config, workshop)
        recorder.record(overview)
        recorder.journal.flush()
        lines = describe(
            config, engine, simulated=recorder.summary.transport == "simulated", leading=bool(recorder.leaders)
        ) | {"transport": where}
        if recorder.round:
            lines["resuming"] = f"after round {recorder.round}"
        elif request.resume and request.out is None and recorder.folder.fresh:
            lines["resuming"] = f"nothing, as there is no run {recorder.path}; --out names another run to resume"
        if request.dashboard:
            from fednode.report.live import watching

            url = (request.aftermath or self).enter_context(watching(recorder.path))
            lines["dashboard"] = f"{url} (later: fednode dashboard {recorder.path})"
        if request.tensorboard:
            from fednode.report.tensorboard import TensorBoardWriter

            recorder.row_sinks.append(self.enter_context(closing(TensorBoardWriter(recorder.path))).on_row)
        recorder.watcher.on_plan(config, lines, recorder.round)
        return overview
