"""Finds the federation that a device without a configuration should join."""

import time

from fednode.errors import UsageError, name_some
from fednode.mqtt.address import Broker
from fednode.mqtt.status import Survey
from fednode.runs.recorder import Watcher
from fednode.schemas.base import COORDINATOR, parse_name
from fednode.schemas.records import Waiting


def find_federation(broker: Broker, watcher: Watcher) -> str:
    """Waits until the broker has a coordinator online."""
    began = time.monotonic()
    while True:
        online = {
            name: [
                node
                for node, sighting in seen.items()
                if sighting.status and sighting.status.state == "online" and sighting.status.role != "client"
            ]
            for name, seen in Survey(broker, None, watcher.on_notice).take().items()
        }
        led = sorted(name for name, nodes in online.items() if COORDINATOR in nodes)
        if len(led) > 1:
            raise UsageError(f"this broker has several federations ({name_some(led)}); choose one with --set name=NAME")
        if led:
            return parse_name(led[0])
        waited = time.monotonic() - began
        purpose = "to come online" + (" (to join peers instead, give their CONFIG)" if any(online.values()) else "")
        watcher.on_record(Waiting(by="", round=0, nodes=[COORDINATOR], count=1, purpose=purpose, seconds=waited))
        time.sleep(min(waited / 20, 5))
