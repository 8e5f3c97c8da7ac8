"""The libraries that a device does not need."""

from importlib.util import find_spec

from fednode.errors import UsageError

FOR_PAGES = ("vl_convert", "starlette", "uvicorn")


def require(purpose: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UsageError(
            f"{purpose} needs {', '.join(missing)}, from the `report` extra. "
            'In your clone of fednode, run: pip install ".[report]"'
        )
