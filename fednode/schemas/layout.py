"""How a model's tensors are described to other nodes."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

DType = Literal[
    "float32", "float64", "float16", "bfloat16", "complex64",
    "int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8", "bool",
]  # fmt: skip
TensorName = Annotated[str, Field(max_length=500)]


class TensorSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    name: TensorName
    shape: tuple[Annotated[int, Field(ge=0, le=2**40)], ...] = Field(max_length=32)
    dtype: DType
    trainable: bool = True
    tied_to: TensorName | None = Field(None, description="An earlier tensor whose values this one shares.")

    def __str__(self) -> str:
        notes = ("" if self.trainable else ", a buffer") + (f", tied to '{self.tied_to}'" if self.tied_to else "")
        return f"'{self.name}' {self.dtype}{list(self.shape)}{notes}"


class LayoutSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    tensors: tuple[TensorSpec, ...] = Field(max_length=100_000)
    frozen: str = Field("", max_length=64, description="A hash of the tensors that are never sent.")
