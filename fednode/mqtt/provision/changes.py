"""The changes that `fednode broker` makes to a register, and what it refuses."""

from collections.abc import Collection, Sequence

from fednode.errors import UsageError, name_some
from fednode.mqtt.credentials import RoleName
from fednode.mqtt.provision.authority import new_serial
from fednode.mqtt.provision.register import MAIN, Federation, Member, Register, Site, check_host
from fednode.schemas.base import parse_name, suggestion
from fednode.schemas.conditions import expand_ids, parse_ids
from fednode.schemas.config import Config
from fednode.schemas.sharing import nest, shared_settings

MOST_MEMBERS = 10_000
"""Mosquitto goes through its users one by one at each login."""


def parse_names(given: Sequence[str]) -> list[str]:
    """Names and ranges, each once."""
    try:
        expanded = [name for text in given for name in expand_ids(text)]
    except ValueError as error:
        raise UsageError(str(error)) from None
    return list(dict.fromkeys(map(parse_name, expanded)))


def put_federation(register: Register, config: Config) -> list[str]:
    """Adds it, or takes over its new settings. Returns the holders of credentials for nodes that it no longer has."""
    _check_distinct([config.name], register.federations)
    entry = register.federations.setdefault(config.name, Federation(settings={}))
    entry.settings = nest(shared_settings(config))
    listed = set(config.node_ids)
    return [name for name, member in entry.members.items() if listed and not listed.issuperset(member.nodes)]


def put_site(register: Register, name: str, hosts: Sequence[str], port: int | None, *, standby: bool = False) -> None:
    _check_distinct([name], register.sites)
    try:
        hosts = list(dict.fromkeys(map(check_host, hosts)))
    except ValueError as error:
        raise UsageError(f"--host: {error}") from None
    if standby and any(site.standby for other, site in register.sites.items() if other != name):
        raise UsageError("there is a standby already. Two would not be linked to each other once the main broker died")
    site = register.sites.setdefault(
        name, Site(hosts=["localhost"], standby=standby, serial=new_serial(), secret=new_serial())
    )
    if site.standby != standby:
        raise UsageError(f"site '{name}' was made {'with' if site.standby else 'without'} --standby, which must stay")
    site.hosts, site.port = hosts or site.hosts, port or site.port
    for other in (other for other in register.sites if other != name):
        if shared := set(site.urls()).intersection(register.sites[other].urls()):
            raise UsageError(f"site '{other}' is at {min(shared)} already; choose another --host or --port")
    site.certified = list(dict.fromkeys((*site.certified, *site.hosts)))


def choose_federation(register: Register, name: str | None) -> str:
    if name is None and len(register.federations) == 1:
        return next(iter(register.federations))
    if name is None or name not in register.federations:
        raise UsageError(f"say which federation with --name; there are {name_some(list(register.federations))}")
    return name


def add_members(
    register: Register, federation: str, names: Sequence[str], role: RoleName, site: str, together: str | None
) -> list[str]:
    """Returns the names of their credentials. Those that are there already stay as they are."""
    entry = register.federations[federation]
    config = entry.config()
    if site not in register.sites:
        raise UsageError(f"--site: there is no site {site!r:.80}; {suggestion(site, register.sites)}")
    if role == "node":
        wanted = _node_members(config, names, together)
    elif together:
        raise UsageError("--together is for nodes; remove it")
    elif role == "coordinator" and config.mode == "decentralized":
        raise UsageError(f"federation '{federation}' is decentralized, so it has no coordinator")
    elif site != MAIN and not register.sites[site].standby:
        raise UsageError(f"--site: only a site's own nodes cross its bridge, so the {role} uses the main broker")
    else:
        wanted = dict.fromkeys(parse_names(names) or [role], ())
    _check_distinct(wanted, entry.members)
    if len(wanted.keys() | entry.members.keys()) > MOST_MEMBERS:
        raise UsageError(f"a federation has at most {MOST_MEMBERS:,} credentials; let nodes share one with --together")
    holders = {node.lower(): name for name, member in entry.members.items() for node in member.nodes}
    for name, nodes in wanted.items():
        member = entry.members.setdefault(name, Member(role=role, nodes=nodes, site=site, serial=new_serial()))
        if (member.role, member.nodes, member.site) != (role, nodes, site):
            raise UsageError(f"'{name}' has credentials with another role, site or nodes; revoke them first")
        for node in nodes:
            if (holder := holders.setdefault(node.lower(), name)) != name:
                raise UsageError(f"node '{node}' is in the credentials of '{holder}' already; revoke them first")
    return list(wanted)


def revoke_members(register: Register, federation: str, names: Sequence[str]) -> None:
    members = register.federations[federation].members
    for name in names:
        if name not in members:
            holder = next((holder for holder, member in members.items() if name in member.nodes), None)
            fix = f"it shares those of '{holder}'" if holder else f"there are {name_some(list(members)) or 'none'}"
            raise UsageError(f"'{name}' has no credentials in federation '{federation}'; {fix}")
        register.revoked.append(members.pop(name).serial)


def revoke_site(register: Register, name: str) -> None:
    """Its bridge gets a new certificate, so a stolen site is shut out and its replacement needs only the new folder."""
    if name == MAIN or name not in register.sites:
        raise UsageError(f"--site: there is no bridged site {name!r:.80}")
    site = register.sites[name]
    register.revoked.append(site.serial)
    site.serial, site.secret = new_serial(), new_serial()


def _node_members(config: Config, names: Sequence[str], together: str | None) -> dict[str, tuple[str, ...]]:
    if not names:
        raise UsageError("name the nodes, as in: fednode broker add-node kitchen garage, or add-node 0-9")
    if "coordinator" in names:
        raise UsageError("the coordinator is not a node; its credentials come from: add-node --role coordinator")
    nodes = parse_ids(parse_names(names), "add-node")
    if config.nodes != "open" and (strangers := sorted(set(nodes).difference(config.node_ids))):
        raise UsageError(
            f"'{strangers[0]}' is not one of the nodes, which are {name_some(config.node_ids)}. "
            "Add it to `nodes` in CONFIG, and run `fednode broker init` again"
        )
    if together is None:
        return {node: (node,) for node in nodes}
    return {parse_name(together): nodes}


def _check_distinct(names: Collection[str], known: Collection[str]) -> None:
    """Names become files, and some file systems ignore letter case."""
    spelt = {name.lower(): name for name in known}
    for name in names:
        if (other := spelt.setdefault(name.lower(), name)) != name:
            raise UsageError(f"'{name}' differs from '{other}' only in letter case; choose another name")
