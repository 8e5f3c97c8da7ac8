"""A credentials file: a YAML header that says who its holder is, then a key and certificates in PEM format.

OpenSSL skips the header, so the file also serves as it is wherever a certificate, a key or an authority is asked for.
"""

from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, ValidationError

from fednode.errors import UsageError, check_format
from fednode.schemas.base import OWN, Name, NodeId, Section, explain
from fednode.schemas.sharing import flatten, is_local

FORMAT = 1
MAX_FILE_BYTES = 8 * 1024 * 1024
PEM_START = "-----BEGIN "
RoleName = Literal["node", "coordinator", "observer"]


class Identity(Section):
    format: int = FORMAT
    federation: Name
    role: RoleName
    nodes: tuple[NodeId, ...] = ()
    brokers: tuple[str, ...] = Field(min_length=1)
    settings: dict[str, Any] = Field(default_factory=dict, description="For a peer, which gets no plan.")


def credentials_text(identity: Identity, pem: str) -> str:
    header = yaml.safe_dump(identity.model_dump(mode="json"), sort_keys=False, default_flow_style=None, width=120)
    return f"# fednode credentials. Whoever has this file can act as its holder: keep it private.\n{header}{pem}"


def pem_of(path: Path) -> str:
    return _parts(path)[1]


def read_identity(path: Path) -> Identity:
    header, pem = _parts(path)
    try:
        tree = yaml.safe_load(header)
    except (yaml.YAMLError, RecursionError):  # The error would quote the file, which may be a secret.
        tree = None
    if not isinstance(tree, dict) or "federation" not in tree:
        raise UsageError(
            f"{path} is not a credentials file from `fednode broker add-node`; other certificates go in --cert"
        )
    if isinstance(stored := tree.get("format"), int):
        check_format(path, stored, FORMAT)
    if pem.count("-----END ") < 3:
        raise UsageError(f"{path} is cut short; copy it again")
    try:
        identity = Identity.model_validate(tree)
    except ValidationError as error:
        raise UsageError(f"{path} is damaged; copy it again. {explain(error, most=1)}") from None
    for key, value in flatten(identity.settings):
        if is_local(key, value) and value != OWN:
            raise UsageError(f"{path} names code or a file under '{key}', which credentials may not do")
    return identity


def _parts(path: Path) -> tuple[str, str]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header, start, rest = file.read(MAX_FILE_BYTES).partition(f"\n{PEM_START}")
    except OSError as error:
        raise UsageError(f"--credentials: cannot read {path}: {error.strerror}") from None
    return header, start[1:] + rest
