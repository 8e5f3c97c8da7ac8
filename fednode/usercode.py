"""Loads `file.py:function`, and puts what users' code raises into one line."""

import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Any

from fednode.errors import FednodeError, UsageError, one_line
from fednode.schemas.base import OWN, suggestion

_NOT_THE_USERS = (
    str(Path(__file__).parent),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)


def describe_error(error: BaseException) -> str:
    """The exception, and the last place in the user's own code that it passed."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_NOT_THE_USERS)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    text = one_line(error)[:800]
    return (text if isinstance(error, FednodeError) else f"{type(error).__name__}: {text}") + place


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """Turns an exception from the user's code into a message that starts with `what`."""
    try:
        yield
    except FednodeError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{what} raised {describe_error(error)}") from error


def not_supplied(key: str) -> UsageError:
    return UsageError(
        f"{key}: this run uses its owner's code or files, which never travel over the broker, or a Python object, "
        f"which no folder stores. Name it in a CONFIG or with --set {key}=..., or from Python pass it again"
    )


def load_function(key: str, reference: str) -> Callable[..., Any]:
    """The callable that the configuration's `key` names."""
    if reference == OWN:
        raise not_supplied(key)
    file, _, name = reference.rpartition(":")
    path = Path(file)
    if not path.is_file():
        raise UsageError(f"{key}: there is no file {path}; if it has moved, name it with --set {key}=...")
    with blamed_on(f"{key}: {path.name}"):
        module = _import_file(path)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        known = [known for known, value in vars(module).items() if callable(value) and not known.startswith("_")]
        raise UsageError(f"{key}: {path.name} has no function '{name}'; {suggestion(name, known)}")
    return function


def _import_file(path: Path) -> ModuleType:
    # The name follows the content, so that a file runs once, and again after an edit.
    source = path.read_bytes()
    name = f"fednode_user_{sha256(bytes(path) + source).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))  # So that it can import the files beside it.
    try:
        exec(compile(source, path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        sys.path.remove(str(path.parent))
    return module
