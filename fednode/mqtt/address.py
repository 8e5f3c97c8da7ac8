"""Where a broker is, and how to log in."""

from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from fednode.errors import UsageError


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str) -> "Broker":
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = None
        if not host or parts.path.strip("/") or parts.query or parts.fragment:
            raise UsageError("--broker: give a URL such as mqtt://localhost:1883 or mqtt://user:password@host")
        if parts.scheme != "mqtt":
            raise UsageError(f"--broker: '{parts.scheme}' URLs are not supported; use mqtt://")
        username, password = (None if part is None else unquote(part) for part in (parts.username, parts.password))
        return cls(host, port or 1883, username, password)

    def __str__(self) -> str:
        return f"mqtt://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"
