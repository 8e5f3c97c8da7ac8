"""The commands that set a broker up, and check one."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fednode.cli.options import Overrides, RequiredSource, connecting
from fednode.cli.output import tell
from fednode.errors import UsageError, name_some

if TYPE_CHECKING:
    from fednode.mqtt.access import Access

app = typer.Typer()
broker = typer.Typer(help="Make and run a broker with TLS and access rules.", no_args_is_help=True)
app.add_typer(broker, name="broker")

DEPLOYMENT = Path("deployment")
Folder = Annotated[Path, Option("--dir", metavar="DIR", help="The deployment's folder.")]
Federation = Annotated[str | None, Option("--name", metavar="NAME", help="The federation, if there are several.")]
_HOST = Option("--host", metavar="NAME", help="A name or address at which devices reach the broker. Repeatable.")
Port = Annotated[int | None, Option(min=1, max=65_535, metavar="N", help="[default: 8883]")]


class Role(StrEnum):
    node = "node"
    coordinator = "coordinator"
    observer = "observer"


def _dir_option(folder: Path) -> str:
    return "" if folder == DEPLOYMENT else f" --dir {shlex.quote(str(folder))}"


def _remind_of_sites(folder: Path, sites: list[str]) -> None:
    if sites:
        print(f"Copy again to its machine: {name_some([str(folder / 'sites' / site) for site in sites])}")


@broker.command()
def init(
    config: RequiredSource,
    host: Annotated[list[str] | None, _HOST] = None,
    port: Port = None,
    folder: Folder = DEPLOYMENT,
    overrides: Overrides = None,
) -> None:
    """Make an authority, a broker's certificate and access rules. Run it again to change them: keys are kept."""
    from fednode.launch.plan import check_graph
    from fednode.launch.request import settle
    from fednode.mqtt.address import is_loopback
    from fednode.mqtt.provision import changes
    from fednode.mqtt.provision.folder import editing
    from fednode.mqtt.provision.register import MAIN
    from fednode.runs.config_file import build_config, parse_override, read_layer
    from fednode.supplied import Supplied

    settings = build_config([read_layer(config), *map(parse_override, overrides or ())])
    if "nodes" not in settings.model_fields_set:  # The data may decide them. Otherwise it need not be on this machine.
        settings = settle(settings, Supplied())
    check_graph(settings)
    with editing(folder, create=True) as register:
        changes.put_site(register, MAIN, host or (), port)
        surplus = changes.put_federation(register, settings)
    main, where = register.sites[MAIN], _dir_option(folder)
    print(f"Federation '{settings.name}' is set up in {folder}, for a broker at {' or '.join(main.urls())}")
    if all(map(is_loopback, main.hosts)):
        print("Only this machine can reach it. For devices, run this again with --host NAME")
    if surplus:
        print(f"No longer among the nodes, but not revoked: {name_some(surplus)}")
    _remind_of_sites(folder, [site for site in register.sites if site != MAIN])
    if not register.federations[settings.name].members:
        which = f" --name {settings.name}" * (len(register.federations) > 1) + where
        ids = settings.node_ids
        names = f"0-{ids[-1]}" if isinstance(settings.nodes, int) else " ".join(ids) if 0 < len(ids) <= 8 else "NAMES"
        print(f"Next:\n  fednode broker add-node {names}{which}")
        if settings.mode != "decentralized":
            print(f"  fednode broker add-node --role coordinator{which}")
        print(f"  fednode broker serve{where}")


@broker.command()
def add_node(
    names: Annotated[list[str] | None, Argument(metavar="[NAMES]...", help="Names, or ranges such as 0-9.")] = None,
    role: Annotated[Role, Option(help="An observer can only read statuses and reports.")] = Role.node,
    together: Annotated[
        str | None, Option(metavar="NAME", help="One file of this name for all the nodes, for a host that runs them.")
    ] = None,
    site: Annotated[str, Option(metavar="NAME", help="The site whose broker they use.")] = "main",
    name: Federation = None,
    folder: Folder = DEPLOYMENT,
) -> None:
    """Write a credentials file for each device."""
    from fednode.mqtt.provision import changes
    from fednode.mqtt.provision.folder import credentials_path, editing
    from fednode.mqtt.provision.register import MAIN

    with editing(folder) as register:
        federation = changes.choose_federation(register, name)
        added = changes.add_members(register, federation, names or (), role.value, site, together)
    paths = [credentials_path(folder, federation, member) for member in added]
    if moved := next((path.stem for path in paths if not path.exists()), None):
        raise UsageError(f"'{moved}' has credentials, whose file is no longer here; to replace them, revoke them first")
    print(*paths, sep="\n")
    command = {Role.node: "join", Role.coordinator: "coordinator CONFIG", Role.observer: "status"}[role]
    print(f"Copy each file to its machine, and there run: fednode {command} --credentials {paths[0].name}")
    member = register.federations[federation].members[added[0]]
    _remind_of_sites(folder, [site for site in register.sites_open_to(member) if site != MAIN])


@broker.command()
def add_site(
    site: Annotated[str, Argument(metavar="NAME")],
    host: Annotated[list[str], _HOST],
    port: Port = None,
    standby: Annotated[
        bool, Option("--standby", help="It mirrors the main broker, and everyone fails over between the two.")
    ] = False,
    folder: Folder = DEPLOYMENT,
) -> None:
    """Add a broker that is bridged to the main one: at a site behind a slow link, or as a standby."""
    from fednode.mqtt.provision import changes
    from fednode.mqtt.provision.folder import editing
    from fednode.mqtt.provision.register import MAIN
    from fednode.schemas.base import parse_name

    if parse_name(site) == MAIN:
        raise UsageError(f"'{MAIN}' is the first broker, which `fednode broker init` sets up; choose another name")
    with editing(folder) as register:
        changes.put_site(register, site, host, port, standby=standby)
    if standby:
        print(f"The files in {folder / 'credentials'} now name both brokers; copy again those that are on devices")
    else:
        print(f"Put nodes there with: fednode broker add-node NAMES --site {site}{_dir_option(folder)}")
    print(f"Copy {folder / 'sites' / site} to {host[0]}, and there run: fednode broker serve --dir {site}")


@broker.command()
def revoke(
    names: Annotated[list[str] | None, Argument(metavar="[NAMES]...", help="As they were given to add-node.")] = None,
    site: Annotated[str | None, Option(metavar="NAME", help="Shut out every copy of this site's folder.")] = None,
    name: Federation = None,
    folder: Folder = DEPLOYMENT,
) -> None:
    """Shut a device out, at once and for good."""
    from fednode.mqtt.provision import changes
    from fednode.mqtt.provision.folder import editing
    from fednode.mqtt.provision.register import MAIN

    if not names and not site:
        raise UsageError("say whose credentials to revoke, as in: fednode broker revoke kitchen")
    members = changes.parse_names(names or ())
    with editing(folder) as register:
        if members:
            changes.revoke_members(register, changes.choose_federation(register, name), members)
        if site:
            changes.revoke_site(register, site)
    print(f"Revoked {name_some([*members, *([f'site {site}'] if site else ())])}")
    print("`fednode broker serve` applies this by itself. Restart a Mosquitto that was started in another way")
    _remind_of_sites(folder, [site for site in register.sites if site != MAIN])


@broker.command()
def serve(
    folder: Annotated[Path, Option("--dir", metavar="DIR", help="The deployment's folder, or a site's.")] = DEPLOYMENT,
) -> None:
    """Run the broker. It takes up new and revoked credentials by itself."""
    from fednode.mqtt.provision import serving
    from fednode.mqtt.provision.register import MAIN

    main = folder / serving.SITES / MAIN
    serving.serve(main if main.is_dir() else folder, tell)


@app.command()
@connecting
def doctor(
    access: "Access",
    name: Annotated[str | None, Option("--name", metavar="NAME", help="The federation. [default: demo]")] = None,
    node: Annotated[str | None, Option(metavar="ID", help="Try this node's topics. [default: the user name]")] = None,
) -> None:
    """Check that a broker can carry a federation, and say what to change. It disturbs no run."""
    from fednode.mqtt.doctor import examine
    from fednode.wording import printable

    failed = False
    for finding in examine(access, name, node):
        failed |= finding.verdict == "FAIL"
        print(printable(f"{finding.verdict:<5} {finding.check:<12} {finding.text}"), flush=True)
    if failed:
        raise typer.Exit(1)
