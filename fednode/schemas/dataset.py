"""What nodes tell each other about their data, and what they agree on."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fednode.schemas.data import MAX_CLASSES, MAX_COLUMNS, Reading, Word

MAX_CATEGORIES = 1_000
MAX_SUMMARY_BYTES = 2_000_000
UNSCORED = -100
"""A class target that counts for nothing, as in torch: the padding of a sequence."""
LARGEST_VALUE = 3.4e38
"""About the most that float32 holds."""

Form = Literal["table", "arrays", "images"]
Tally = Annotated[int, Field(ge=0, le=2**40)]
Value = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
Shape = Annotated[tuple[Annotated[int, Field(ge=1, le=10**9)], ...], Field(max_length=8)]
Classes = Annotated[tuple[Word, ...], Field(max_length=MAX_CLASSES)]
Means = Annotated[tuple[Value, ...], Field(max_length=MAX_COLUMNS)]
Scales = Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(max_length=MAX_COLUMNS)]
Moments = tuple[Tally, Value, Annotated[float, Field(ge=0, le=4 * LARGEST_VALUE**2)]]
"""How many values, their mean and their variance."""


class _Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Column(_Frozen):
    name: Word
    categories: Annotated[tuple[Word, ...], Field(max_length=MAX_CATEGORIES)] | None = Field(
        None, description="Each is one input, 0 or 1. Null: the column holds numbers."
    )
    moments: Moments = (0, 0, 0)


class InputSummary(_Frozen):
    form: Form
    shape: Shape = Field((), description="Of one row, except in a table.")
    integers: bool = False
    moments: tuple[Moments, ...] = Field((), max_length=MAX_COLUMNS, description="By channel, or by last axis.")
    columns: tuple[Column, ...] = Field((), max_length=MAX_COLUMNS)
    ignored: tuple[Word, ...] = Field((), max_length=MAX_COLUMNS, description="The ignored columns that it has.")


class LabelSummary(_Frozen):
    kind: Literal["text", "integers", "whole", "fractions"] = Field(
        description="`integers` is an integer array; `whole` is any other run of whole numbers."
    )
    column: Word | None = None
    shape: Shape = ()
    values: Classes = Field((), description="The labels seen, unless they are measurements or class numbers.")
    names: Classes = Field((), description="What the data itself calls class 0, class 1 and so on.")
    distinct: Tally = 0
    span: tuple[Value, Value] | None = Field(None, description="The least and greatest, if they may be classes.")
    moments: tuple[Moments, ...] = Field((), max_length=MAX_COLUMNS)


class DataSummary(_Frozen):
    """One node's data, without any of its rows."""

    format: Literal[1] = 1
    rows: Tally
    inputs: InputSummary
    labels: LabelSummary


class DataDescription(_Frozen):
    """All that is needed to build the model, and to turn any file of this kind into its inputs."""

    format: Literal[1] = 1
    task: Literal["classification", "regression"]
    input_shape: Shape
    outputs: int = Field(ge=1, le=10**7)
    """The number of classes, or of regression targets."""
    classes: Classes = ()
    """Empty where the classes are only numbers: with a class for each position, or a very large number of them."""
    target_mean: Means = ()
    target_scale: Scales = ()
    """Where these are given, `y` is `(target - target_mean) / target_scale`."""
    target_shape: Shape = ()
    """Of one example's `y`."""
    form: Form = "arrays"
    input_dtype: Literal["float32", "int64"] = "float32"
    columns: tuple[Column, ...] = Field((), max_length=MAX_COLUMNS)
    """A table's columns, in the order of the inputs."""
    input_mean: Means = ()
    input_scale: Scales = ()
    """Where these are given, `x` is `(input - input_mean) / input_scale`, by channel or along the last axis."""
    reading: Reading = Field(default_factory=Reading)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row's inputs. An example has several rows under `data.window`."""
        return self.input_shape[1:] if self.reading.window else self.input_shape

    @model_validator(mode="after")
    def _check_scaling(self) -> Self:
        if len(self.input_mean) != len(self.input_scale) or len(self.target_mean) != len(self.target_scale):
            raise ValueError("each mean needs a scale")
        return self
