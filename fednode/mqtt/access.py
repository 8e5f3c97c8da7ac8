"""What the connection options come to: brokers, a login, and who a credentials file says that its holder is."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fednode.errors import UsageError, name_some
from fednode.mqtt.address import Broker, is_loopback
from fednode.mqtt.credentials import Identity, read_identity
from fednode.mqtt.tls import Tls
from fednode.runs.config_file import read_layer
from fednode.schemas.base import parse_name
from fednode.schemas.conditions import parse_ids
from fednode.schemas.sharing import Tree

PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
USERNAME_VARIABLE, PASSWORD_VARIABLE = "FEDNODE_USERNAME", "FEDNODE_PASSWORD"
MAX_PASSWORD_BYTES = 65_535


@dataclass(frozen=True)
class Access:
    """A broker, and who a credentials file says that its holder is."""

    broker: Broker
    identity: Identity | None = None

    @property
    def federation(self) -> str | None:
        return self.identity.federation if self.identity else None

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.identity.nodes if self.identity else ()

    def require(self, role: str) -> None:
        """Refuses the credentials of another role, which the broker would do less clearly."""
        if self.identity and self.identity.role != role:
            raise UsageError(
                f"--credentials: these have the role '{self.identity.role}', and this command needs '{role}'. "
                f"Make others with: fednode broker add-node --role {role}"
            )

    def choose_nodes(self, ids: object = None) -> tuple[str, ...]:
        """The nodes to join as: those named, or else all that the credentials are for."""
        self.require("node")
        if ids is None and not self.nodes:
            raise UsageError("say which node this is, with --node ID or --credentials FILE")
        nodes = self.nodes if ids is None else parse_ids(ids, "--node")
        if self.identity and (strangers := sorted(set(nodes).difference(self.nodes))):
            raise UsageError(f"--node: these credentials are for node {name_some(self.nodes)}, not '{strangers[0]}'")
        return nodes

    def choose_federation(self, name: object = None) -> str | None:
        """The one named, or else the one that the credentials are for."""
        if name is None:
            return self.federation
        if self.identity and str(name) != self.federation:
            raise UsageError(f"these credentials are for federation '{self.federation}', not {str(name)!r:.80}")
        return parse_name(str(name), "--name")

    def layers(self, source: str | Path | None, overrides: Sequence[Tree]) -> list[Tree]:
        """The overrides, over what the credentials say: the name and, for a peer without CONFIG, all settings."""
        if self.identity is None:
            return list(overrides)
        given = [*([] if source is None else [read_layer(source)]), *overrides]
        self.choose_federation(next((layer["name"] for layer in reversed(given) if "name" in layer), None))
        return [{**(self.identity.settings if source is None else {}), "name": self.federation}, *overrides]


def resolve(
    urls: str | Sequence[str] | None = None,
    *,
    credentials: str | Path | None = None,
    username: str | None = None,
    password: str | None = None,
    password_file: str | Path | None = None,
    ca: str | Path | None = None,
    cert: str | Path | None = None,
    key: str | Path | None = None,
    allow_cleartext_password: bool = False,
) -> Access:
    """What the connection options come to. URLs take the place of those in a credentials file."""
    urls, identity = [urls] if isinstance(urls, str) else list(urls or ()), None
    if credentials is not None:
        if any(option is not None for option in (username, password, password_file, ca, cert, key)):
            raise UsageError("--credentials holds the whole login; remove the other login and certificate options")
        identity = read_identity(Path(credentials).expanduser())
        urls, ca, cert = urls or list(identity.brokers), credentials, credentials
    if not urls:
        raise UsageError("say where the broker is, with --broker URL or --credentials FILE")
    brokers = [_split(url, "mqtts" if ca or cert else "mqtt") for url in urls]
    tls = Tls(*(None if file is None else Path(file).expanduser().absolute() for file in (ca, cert, key)))
    if tls != Tls():
        if plain := next((broker for broker in brokers if not broker.encrypted), None):
            raise UsageError(f"{plain} is not encrypted, so certificates would be ignored; use mqtts:// or wss://")
        tls.context()  # A bad file shows now, and not in the middle of a run.
    if password_file is not None:
        password = _read_password(Path(password_file).expanduser())
    if identity is None:
        brokers = [_with_login(broker, username, password) for broker in brokers]
    for broker in brokers:
        if broker.password is not None and not (
            broker.encrypted or is_loopback(broker.host) or allow_cleartext_password
        ):
            raise UsageError(
                f"the password would cross the network to {broker} in the clear. "
                "Use mqtts:// or wss://, or add --allow-cleartext-password"
            )
    first, *others = (replace(broker, tls=tls) for broker in brokers)
    return Access(replace(first, fallbacks=tuple(others)), identity)


def _split(url: str, default_scheme: str) -> Broker:
    # No message quotes the URL, as it may hold a password.
    malformed = UsageError("--broker: give a URL such as mqtt://localhost:1883, mqtts://user@host or wss://host/mqtt")
    try:
        parts = urlsplit(url.strip() if "://" in url else f"{default_scheme}://{url.strip()}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise malformed from None
    if not host or parts.fragment or "@" in parts.path + parts.query:
        raise malformed
    if parts.scheme not in PORTS:
        raise UsageError(f"--broker: '{parts.scheme}' URLs are not supported; use {', '.join(PORTS)}")
    username, password = (None if part is None else unquote(part) for part in (parts.username, parts.password))
    broker = Broker(host, port or PORTS[parts.scheme], username, password, parts.scheme)
    if broker.websocket:
        return replace(broker, path=(parts.path or "/mqtt") + (f"?{parts.query}" if parts.query else ""))
    if parts.path.strip("/") or parts.query:
        raise malformed
    return broker


def _with_login(broker: Broker, username: str | None, password: str | None) -> Broker:
    if username is not None and broker.username not in (None, username):
        raise UsageError(f"--username is not the user name in the URL of {broker}; give only one")
    if password is not None and broker.password is not None:
        raise UsageError(f"the URL of {broker} has a password too; give only one")
    username = broker.username or username or os.environ.get(USERNAME_VARIABLE) or None
    password = broker.password or password or os.environ.get(PASSWORD_VARIABLE) or None
    if password is not None and username is None:
        raise UsageError(
            f"there is a password (in the URL, a file or {PASSWORD_VARIABLE}) but no user name; add --username"
        )
    return replace(broker, username=username, password=password)


def _read_password(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = file.read(MAX_PASSWORD_BYTES + 1).rstrip("\n").split("\n")
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise UsageError(f"--password-file: cannot read {path}: {reason}") from None
    if len(lines) != 1 or not 0 < len(lines[0].encode()) <= MAX_PASSWORD_BYTES:
        raise UsageError(f"--password-file: {path} must hold one line, the password")
    return lines[0]
