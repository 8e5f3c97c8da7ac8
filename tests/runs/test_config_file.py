import pytest

from fednode.errors import UsageError
from fednode.runs.config_file import as_yaml, build_config, example_names, parse_override, read_layer

TEXTS = {
    "yaml": "rounds: 010\nnodes: [007, b]\ntrain: {lr: 1e-3}\nmodel: net.py:build\n",
    "json": '{"rounds": 10, "nodes": ["007", "b"], "train": {"lr": 0.001}, "model": "net.py:build"}',
    "toml": 'rounds = 10\nnodes = ["007", "b"]\nmodel = "net.py:build"\n[train]\nlr = 0.001\n',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("kind", TEXTS)
def test_each_format_gives_the_same_config_with_paths_from_the_file(tmp_path, kind, encoding):
    (file := tmp_path / f"config.{kind}").write_text(TEXTS[kind], encoding, newline="\r\n")
    config = build_config([read_layer(file)])
    assert (config.rounds, config.nodes, config.train.lr) == (10, ("007", "b"), 0.001)
    assert config.model.kind == f"{tmp_path}/net.py:build"


def laughs():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 11))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("rounds: 1\nrounds: 2", "twice"),
        ("- 1", "keys"),
        ("a: [", "line 1"),
        ("[" * 5000, "cannot read"),
        (laughs(), "more than"),
    ],
)
def test_a_file_that_is_unclear_or_too_large_is_refused(tmp_path, text, named):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UsageError, match=named):
        read_layer(tmp_path / "config.yaml")


def test_overrides_merge_into_sections_and_replace_kinds_and_rivals():
    def with_overrides(*texts):
        return build_config([read_layer("digits"), *map(parse_override, texts)])

    assert with_overrides("train={lr: 1}").train.momentum == 0.9
    assert with_overrides("model=lenet", "model.padding=0").model.padding == 0
    assert with_overrides("train.steps=5").train.epochs is None
    assert with_overrides("train.optimizer=adam").train.momentum == 0
    assert with_overrides("data.partition=dirichlet", "data.partition.alpha=2").data.partition.alpha == 2


@pytest.mark.parametrize("name", example_names())
def test_a_resolved_config_reads_back_the_same(tmp_path, name):
    config = build_config([read_layer(name)])
    (tmp_path / "config.yaml").write_text(as_yaml(config, tmp_path))
    assert build_config([read_layer(tmp_path / "config.yaml")]).model_dump() == config.model_dump()
