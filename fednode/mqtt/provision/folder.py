"""A deployment's folder: the authority, the register, a folder for each broker, and the credentials files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from fednode.errors import UsageError, check_format, one_line
from fednode.mqtt.credentials import Identity, credentials_text, pem_of
from fednode.mqtt.provision.authority import Authority, new_serial
from fednode.mqtt.provision.register import FORMAT, MAIN, Register, user_name
from fednode.mqtt.provision.rules import Rulebook
from fednode.mqtt.provision.serving import ACL, CONF, SITES

REGISTER, AUTHORITY = "register.json", "authority.pem"


def credentials_path(folder: Path, federation: str, name: str) -> Path:
    return folder / "credentials" / federation / f"{name}.pem"


@contextmanager
def editing(folder: Path, *, create: bool = False) -> Iterator[Register]:
    """Gives the register to change, and then brings every file into line with it."""
    if not (folder / REGISTER).exists():
        if not create:
            raise UsageError(f"{folder} holds no deployment; make one with `fednode broker init`, or give its --dir")
        if folder.is_dir() and any(path.name not in (AUTHORITY, ".lock", ".gitignore") for path in folder.iterdir()):
            raise UsageError(f"{folder} holds other files than a deployment's; choose another --dir")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(folder / ".lock", mode=0o600):
            before = _read_register(folder)
            register = before.model_copy(deep=True)
            yield register
            _Update(folder, before, register).write()
    except OSError as error:
        raise UsageError(f"cannot use {error.filename or folder}: {error.strerror}") from None


def _read_register(folder: Path) -> Register:
    file = folder / REGISTER
    if not file.exists():
        return Register()
    try:
        stored = json.loads(file.read_bytes())
        check_format(file, stored["format"], FORMAT)
        return Register.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{file} is damaged; restore it from a backup: {one_line(error):.200}") from None


def _write(path: Path, text: str) -> None:
    """For its owner alone, from the first byte. A file that is right is left alone, as `serve` acts on changes."""
    if path.exists() and path.read_bytes() == text.encode():
        return
    for parent in reversed(path.parents[:2]):
        parent.mkdir(0o700, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.touch(0o600)
    draft.write_bytes(text.encode())
    draft.replace(path)


class _Update:
    def __init__(self, folder: Path, before: Register, register: Register) -> None:
        self._folder, self._before, self._register = folder, before, register
        file = folder / AUTHORITY
        try:
            known = file.exists() or before.sites
            self._authority = Authority(file.read_text(encoding="utf-8")) if known else Authority.create()
        except (FileNotFoundError, ValueError):
            raise UsageError(f"{file} is missing or damaged; restore it from a backup, or start a new --dir") from None

    def write(self) -> None:
        register, folder, rulebook = self._register, self._folder, Rulebook(self._register)
        texts = {name: {ACL: rulebook.acl(name), CONF: rulebook.mosquitto_conf(name)} for name in register.sites}
        _write(folder / ".gitignore", "*\n")
        _write(folder / AUTHORITY, self._authority.pem)
        if not (folder / REGISTER).exists():  # So that an interrupted first start is not taken for a stranger's folder.
            _write(folder / REGISTER, Register().model_dump_json())
        for name in register.sites:
            self._write_site(name, texts[name])
        for name in register.federations:
            self._write_credentials(name)
        # Last, so that whatever an interrupted command has issued is issued again.
        _write(folder / REGISTER, register.model_dump_json(indent=1) + "\n")

    def _write_site(self, name: str, texts: dict[str, str]) -> None:
        site, before, authority = self._register.sites[name], self._before.sites.get(name), self._authority
        path = self._folder / SITES / name
        _write(path / "ca.pem", authority.certificate)
        (path / "conf.d").mkdir(exist_ok=True)
        if not (before and before.certified == site.certified and (path / "server.pem").exists()):
            _write(path / "server.pem", authority.issue(f"fednode broker {name}"[:64], new_serial(), site.certified))
        if name != MAIN and not (before and before.serial == site.serial and (path / "bridge.pem").exists()):
            _write(path / "bridge.pem", authority.issue(user_name(name, site.serial), site.serial))
        if not (before and self._before.revoked == self._register.revoked and (path / "crl.pem").exists()):
            _write(path / "crl.pem", authority.revocation_list(self._register.revoked))
        for file, text in texts.items():
            _write(path / file, text)

    def _write_credentials(self, federation: str) -> None:
        register, authority = self._register, self._authority
        entry, before = register.federations[federation], self._before.federations.get(federation)
        known = before.members if before else {}
        for name in known.keys() - entry.members.keys():
            credentials_path(self._folder, federation, name).unlink(missing_ok=True)
        peers = entry.settings["mode"] == "decentralized"
        for name, member in entry.members.items():
            path = credentials_path(self._folder, federation, name)
            if name not in known:
                pem = authority.issue(user_name(name, member.serial), member.serial) + authority.certificate
            elif path.exists():
                pem = pem_of(path)
            else:  # Its owner has moved the only copy to the device.
                continue
            identity = Identity(
                federation=federation,
                role=member.role,
                nodes=member.nodes,
                brokers=tuple(url for site in register.sites_open_to(member) for url in register.sites[site].urls()),
                settings=entry.settings if peers and member.nodes else {},
            )
            _write(path, credentials_text(identity, pem))
