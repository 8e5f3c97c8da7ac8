"""A broker's address and login."""

import ipaddress
from dataclasses import dataclass, field, replace

from fednode.mqtt.tls import Tls


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    scheme: str = "mqtt"
    path: str = field(default="", repr=False)
    """Of a WebSocket. Its query may hold a token."""
    tls: Tls = field(default_factory=Tls)
    fallbacks: tuple["Broker", ...] = ()
    """Tried in order when this one does not answer."""
    patient: bool = False
    """Wait for a broker that has never answered, as for one that was lost."""

    @property
    def encrypted(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def websocket(self) -> bool:
        return self.scheme in ("ws", "wss")

    @property
    def choices(self) -> tuple["Broker", ...]:
        return (replace(self, fallbacks=()), *self.fallbacks) if self.fallbacks else (self,)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return " or ".join(
            (f"{self.scheme}://{host}:{self.port}{self.path.partition('?')[0]}", *map(str, self.fallbacks))
        )
