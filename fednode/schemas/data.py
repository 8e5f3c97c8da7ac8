"""The `data:` section."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fednode.schemas.base import Choice, Count, Positive, Section

DOWNLOADED_SOURCES = ("mnist", "fashion-mnist", "cifar10", "cifar100")
NAMED_SOURCES = ("digits", "synthetic", *DOWNLOADED_SOURCES)
ON_NODES = "nodes"
MAX_COLUMNS = 50_000
MAX_CLASSES = 50_000
MAX_WORD = 200


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("put names such as yes, no, true and off in quotes")
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _as_square(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


Word = Annotated[str, Field(min_length=1, max_length=MAX_WORD), BeforeValidator(_as_text)]
Words = Annotated[tuple[Word, ...], Field(max_length=MAX_COLUMNS), BeforeValidator(_as_list)]
Side = Annotated[int, Field(ge=1, le=4096)]
Encoding = Literal[
    "utf-8", "utf-16", "latin-1", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257",
    "mac-roman", "shift-jis", "gb18030", "big5", "euc-kr",
]  # fmt: skip


class Holdout(Section):
    short_for = "fraction"

    fraction: float = Field(0.2, ge=0, lt=1)
    by: Literal["random", "last"] = "random"


class Partition(Choice):
    kinds: ClassVar = {
        "iid": (),
        "sorted": (),
        "shards": ("per_node",),
        "dirichlet": ("alpha",),
        "labels": ("per_node",),
        "quantity": ("alpha",),
        "column": ("name",),
        "file": ("path",),
    }

    kind: str = "iid"
    per_node: Count = 2
    alpha: Positive = 0.5
    name: Word | None = Field(None, description="The column that says which node holds a row.")
    path: str | None = Field(None, description="A file that lists each node's rows.")

    @model_validator(mode="after")
    def _check_needed(self) -> Self:
        for key in self.keys_of_kind():
            if getattr(self, key) is None:
                raise ValueError(f"kind '{self.kind}' needs '{key}', as in {{kind: {self.kind}, {key}: ...}}")
        return self


class Window(Section):
    short_for = "length"

    length: Count = Field(description="Rows in an example.")
    stride: Count | None = Field(None, description="Rows from one example to the next. Null: the length.")


class FileKeys(Section):
    """The keys that say how a file becomes examples."""

    label: Word | None = Field(None, description="Null: the column named label, target, class or y.")
    classes: Words = Field((), description="The classes, in the order of the model's outputs.")
    ignore: Words = Field((), description="Columns to leave out.")
    categorical: Words = Field((), description="Columns that hold categories, whatever they look like.")
    numeric: Words = Field((), description="Columns that hold quantities, although they look like ids or codes.")
    missing: Literal["refuse", "drop", "mean"] = Field("refuse", description="What to do about an empty cell.")
    decimal: Literal[".", ","] | None = Field(None, description="Null: as each file shows.")
    encoding: Encoding = "utf-8"
    sheet: Word | None = Field(None, description="Null: the one sheet of a workbook that has the label column.")
    window: Window | None = None
    image_size: Annotated[tuple[Side, Side] | None, BeforeValidator(_as_square)] = Field(
        None, description="The height and width that image files are resized to."
    )


class Reading(FileKeys):
    """What a run keeps, to read new files the same way."""

    site: Word | None = None


class Data(FileKeys):
    short_for = "source"

    source: str = "digits"
    path: str | None = None
    test: str | None = None
    holdout: Holdout = Field(default_factory=Holdout)
    samples_per_node: Count | None = None
    partition: Partition = Field(default_factory=Partition)
    normalize: bool | None = Field(None, description="Standardise inputs and regression targets. Null: tables only.")
    augment: bool = False

    @property
    def reading(self) -> Reading:
        return Reading(site=self.partition.name, **{key: getattr(self, key) for key in FileKeys.model_fields})
