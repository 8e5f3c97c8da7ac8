"""Prints what `fednode status` finds."""

from fednode.errors import name_some
from fednode.mqtt.access import Access
from fednode.mqtt.status import Sighting, Survey
from fednode.schemas.base import COORDINATOR
from fednode.schemas.messages import Progress, Status
from fednode.wording import printable


def show_status(access: Access, federation: str | None) -> None:
    broker, federation = access.broker, access.choose_federation(federation)
    found = Survey(broker, federation).take()
    if not found:
        print(f"No federation{f' named {federation}' if federation else ''} has been seen at {broker}.")
        if broker.username and not access.identity:
            print(f"If one is running, the access rules likely lack: topic read fednode/{federation or '+'}/+/status")
    for name, seen in sorted(found.items()):
        statuses = {node: sighting.status for node, sighting in seen.items() if sighting.status}
        nodes = sorted(statuses, key=lambda node: (node != COORDINATOR, len(node), node))
        online = sum(status.state == "online" for node, status in statuses.items() if node != COORDINATOR)
        known = len(statuses) - (COORDINATOR in statuses)
        print(printable(f"{name}: {online} of {known} nodes online" if known else f"{name}: no node has come yet"))
        width = max(map(len, nodes), default=0)
        for node in nodes:
            status = statuses[node]
            doing = _doing(node, status, _progress(seen[node]), _progress(seen.get(COORDINATOR)))
            print(printable(f"  {node:<{width}}  {status.state:<8}  {' '.join(doing.split())}".rstrip()))


def _progress(sighting: Sighting | None) -> Progress | None:
    """A progress left by an earlier process says nothing of this one."""
    if sighting and sighting.status and sighting.progress and sighting.progress.instance == sighting.status.instance:
        return sighting.progress
    return None


def _doing(node: str, status: Status, own: Progress | None, coordinators: Progress | None) -> str:
    if status.state != "online":
        return status.error or ""
    if status.role == "client":
        if status.plan is None:
            return "waiting for a plan"
        return (
            f"working on round {coordinators.round}"
            if coordinators and coordinators.round and node in coordinators.waiting_for
            else "ready"
        )
    if own is None:
        return "starting"
    stage = f"round {min(own.round, status.rounds)} of {status.rounds}" if own.round else "before round 1"
    return stage + (f", waiting for {name_some(own.waiting_for, own.waiting_count)}" if own.waiting_count else "")
