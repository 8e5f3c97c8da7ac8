import pytest

from fednode.data.load import load_data, roster_of
from fednode.schemas.base import OWN
from fednode.schemas.config import Config
from fednode.supplied import Supplied


@pytest.fixture
def configure():
    """`source` is a name, a path or a Python object. Other keywords are `data.*` keys."""

    def configure(source, top=None, test=None, **data):
        objects = {}
        for key, field, value in (("source", "data", source), ("test", "test", test)):
            if isinstance(value, str) or hasattr(value, "__fspath__"):
                data[key] = str(value)
            elif value is not None:
                data[key], objects[field] = OWN, value
        config, supplied = Config(**{"nodes": 2, **(top or {})}, data=data), Supplied(**objects)
        roster = roster_of(config, supplied)
        return config.model_copy(update={"nodes": roster or config.nodes}), supplied

    return configure


@pytest.fixture
def load(configure):
    def load(source, hosted=None, **keys):
        return load_data(*configure(source, **keys), hosted)

    return load


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
