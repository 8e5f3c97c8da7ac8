"""Turns a register into each broker's access rules and configuration."""

import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from string import Template
from typing import NamedTuple

from fednode.algorithms.topology import Graph, graph_of
from fednode.errors import UsageError
from fednode.mqtt.address import is_loopback
from fednode.mqtt.provision.register import MAIN, Member, Register, user_name
from fednode.wire.topics import Topics

TEMPLATES = Path(__file__).parent / "templates"
MOST_RULES = 2_000_000
_DIRECTIONS = {"write": "out", "read": "in", "readwrite": "both"}


class Rule(NamedTuple):
    access: str
    topic: str


@cache
def _table() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads((TEMPLATES / "rules.toml").read_text(encoding="utf-8"))


def _filled(template: str, **values: object) -> str:
    return Template((TEMPLATES / template).read_text(encoding="utf-8")).substitute(values)


def _rules(section: str, role: str, federation: str, **names: str) -> Iterator[Rule]:
    for line in _table()[section][role]:
        access, topic = Template(line).substitute(names).split()
        yield Rule(access, f"{Topics(federation).root}/{topic}")


class Rulebook:
    def __init__(self, register: Register) -> None:
        self._register = register
        configs = {name: federation.config() for name, federation in register.federations.items()}
        self._graphs: dict[str, Graph | None] = {
            name: graph_of(config) if config.mode == "decentralized" else None for name, config in configs.items()
        }

    def acl(self, site: str) -> str:
        register, lines = self._register, ["# Written by `fednode broker`, which overwrites it."]

        def allow(user: str, rules: Iterable[Rule]) -> None:
            lines.extend((f"\nuser {user}", *(f"topic {access} {topic}" for access, topic in dict.fromkeys(rules))))
            if len(lines) > MOST_RULES:
                raise UsageError(f"the broker would need over {MOST_RULES:,} access rules; use a sparser topology")

        for federation, entry in register.federations.items():
            for name, member in entry.members.items():
                if site in register.sites_open_to(member):
                    allow(user_name(name, member.serial), self._access(federation, member))
        for name, other in register.sites.items():
            if site == MAIN and name != MAIN:
                allow(user_name(name, other.serial), self._crossing(name))
        return "\n".join(lines) + "\n"

    def mosquitto_conf(self, name: str) -> str:
        site, main = self._register.sites[name], self._register.sites[MAIN]
        bind = f" {site.hosts[0]}" if all(map(is_loopback, site.hosts)) else ""
        text = _filled("mosquitto.conf.template", listener=f"{site.port}{bind}")
        crossing = {} if name == MAIN else dict.fromkeys(self._crossing(name))
        if crossing:
            topics = "\n".join(f"topic {topic} {_DIRECTIONS[access]} 1" for access, topic in crossing)
            address = " ".join(f"{host}:{main.port}" for host in main.hosts)
            text += _filled("bridge.conf.template", address=address, secret=f"{name}-{site.secret}", topics=topics)
        return text

    def _access(self, federation: str, member: Member) -> Iterator[Rule]:
        graph = self._graphs[federation]
        if member.role == "observer" or (member.role == "coordinator" and graph is None):
            yield from _rules("access", member.role, federation)
        for node in member.nodes:
            if graph is None:
                yield from _rules("access", "client", federation, node=node)
            elif node in graph:
                yield from _rules("access", "peer", federation, node=node)
                for other in ("+",) if len(graph[node]) == len(graph) - 1 else graph[node]:
                    yield from _rules("access", "neighbour", federation, node=node, other=other)

    def _crossing(self, site: str) -> Iterator[Rule]:
        """What a site's bridge may do at the main broker, which is also all that it carries."""
        for federation, entry in self._register.federations.items():
            graph = self._graphs[federation]
            local = dict.fromkeys(
                node for member in entry.members.values() if member.site == site for node in member.nodes
            )
            if self._register.sites[site].standby:
                yield from _rules("bridge", "standby", federation)
                continue
            for node in local:
                yield from _rules("bridge", "client" if graph is None else "peer", federation, node=node)
                for other in (graph or {}).get(node, ()):
                    if other not in local:
                        yield from _rules("bridge", "neighbour", federation, node=node, other=other)
