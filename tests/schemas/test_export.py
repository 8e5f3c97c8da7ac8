from pathlib import Path

from fednode.schemas.export import schema_files


def test_the_published_schemas_are_fresh():
    stored = {path.name: path.read_text() for path in Path(__file__).parents[2].glob("schemas/*.json")}
    assert stored == schema_files(), "run scripts/export-schemas"
