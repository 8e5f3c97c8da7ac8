"""The libraries that a device does not need."""

from importlib.util import find_spec

from fednode.errors import UsageError

FOR_PAGES = ("vl_convert", "starlette", "uvicorn")


def require(purpose: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise UsageError(f'{purpose} needs the `report` extra. In your clone of fednode, run: pip install ".[report]"')
