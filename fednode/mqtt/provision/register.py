"""What a deployment consists of. All its other files, but for the keys, follow from this."""

import ipaddress
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from fednode.mqtt.address import Broker
from fednode.mqtt.credentials import RoleName
from fednode.schemas.base import Name, NodeId
from fednode.schemas.config import Config

FORMAT = 1
MAIN = "main"
"""The site of the first broker, to which the others are bridged."""
DEFAULT_PORT = 8883
_LABEL = r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?"


def check_host(host: str) -> str:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        if len(host) < 254 and re.fullmatch(rf"(?![\d.]+$){_LABEL}(\.{_LABEL})*", host, re.IGNORECASE | re.ASCII):
            return host.lower()
    else:
        if not address.is_unspecified and "%" not in host:
            return str(address)
    raise ValueError(f"{host!r:.80} is not a name or an address that devices can dial; give it without scheme or port")


Host = Annotated[str, AfterValidator(check_host)]
Serial = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Member(Entry):
    """The holder of one credentials file."""

    role: RoleName
    nodes: tuple[NodeId, ...] = ()
    site: Name = MAIN
    serial: Serial


class Federation(Entry):
    settings: dict[str, Any]
    """The shared ones, with no code or file named."""
    members: dict[Name, Member] = Field(default_factory=dict)

    def config(self) -> Config:
        return Config.model_validate(self.settings)


class Site(Entry):
    hosts: list[Host] = Field(min_length=1)
    """Those that new credentials name."""
    certified: list[Host] = Field(default_factory=list)
    """All that it ever had, so that older credentials go on working."""
    port: int = Field(DEFAULT_PORT, ge=1, le=65_535)
    standby: bool = False
    serial: Serial
    """Of its bridge's certificate."""
    secret: Serial

    def urls(self) -> list[str]:
        return [str(Broker(host, self.port, scheme="mqtts")) for host in self.hosts]


class Register(Entry):
    format: int = FORMAT
    sites: dict[Name, Site] = Field(default_factory=dict)
    federations: dict[Name, Federation] = Field(default_factory=dict)
    revoked: list[Serial] = Field(default_factory=list)

    def sites_open_to(self, member: Member) -> list[str]:
        """Its own first. The main broker and its standby stand in for each other."""
        mirrors = [name for name, site in self.sites.items() if name == MAIN or site.standby]
        return sorted(mirrors, key=lambda name: name != member.site) if member.site in mirrors else [member.site]


def user_name(name: str, serial: str) -> str:
    """Each certificate is its own user, so rules never pass to an earlier holder of a name. X.509 allows 64 letters."""
    return f"{name[:47]}@{serial}"
