"""What the sections of the configuration have in common."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from fednode.errors import UsageError

OWN = "(own)"
"""Stands for code, a file or a Python object that each process must be given for itself."""

COORDINATOR = "coordinator"
EVERYONE = "all"
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"


def is_code(value: str) -> bool:
    """Whether the value has the form `file.py:function`."""
    return re.fullmatch(r".+\.py:\w+", value) is not None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    known = sorted(known)
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(known)}"


def explain(error: ValidationError, most: int = 5) -> str:
    """Pydantic's findings, a line each, under their dotted keys."""
    lines = []
    for finding in error.errors(include_url=False)[:most]:
        text = finding["msg"].removeprefix("Value error, ")
        if finding["type"] != "value_error" and isinstance(finding["input"], str | int | float | None):
            text += f" (got {finding['input']!r:.60})"
        key = ".".join(map(str, finding["loc"]))
        lines.append(f"{key}: {text}" if key else text)
    return "\n".join(lines)


def check_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            f"{name!r:.80} cannot be a name: use up to 64 letters, digits, '_', '.' and '-', "
            "starting with a letter or digit"
        )
    return name


def parse_name(text: str, label: str = "") -> str:
    """A name from outside a configuration."""
    try:
        return check_name(text)
    except ValueError as error:
        raise UsageError(f"{label}: {error}" if label else str(error)) from None


def check_node_id(name: str) -> str:
    if name.lower() in (COORDINATOR, EVERYONE):
        raise ValueError(f"'{name}' is reserved, so it cannot name a node")
    return check_name(name)


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"needs a number, not {str(value).lower()}")
    return value


Name = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(check_name)]
NodeId = Annotated[str, BeforeValidator(_number_as_text), AfterValidator(check_node_id)]
Whole = Annotated[int, Field(ge=0, le=2**63 - 1), BeforeValidator(_no_boolean)]
Count = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(_no_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_no_boolean)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_no_boolean)]
Chance = Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_boolean)]


class Section(BaseModel):
    """A group of keys. An unknown key is an error that suggests the nearest."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    short_for: ClassVar[str | None] = None
    """The key that a bare value in place of the section stands for."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if given is None:
            return {}
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r:.60}; {cls._nearest(str(key))}")
        elif not isinstance(given, cls):
            if cls.short_for is None:
                raise ValueError(f"it is a section, not a value; its keys are {', '.join(cls.model_fields)}")
            return {cls.short_for: given}
        return given

    @classmethod
    def _nearest(cls, key: str) -> str:
        sections = {name: getattr(field.annotation, "model_fields", ()) for name, field in cls.model_fields.items()}
        homes = [f"'{name}.{key}'" for name, keys in sections.items() if key in keys]
        return f"did you mean {' or '.join(homes)}?" if homes else suggestion(key, cls.model_fields)


class Choice(Section):
    """A section whose `kind` decides which of its other keys apply."""

    short_for = "kind"
    kinds: ClassVar[Mapping[str, tuple[str, ...]]]
    """Each kind, with the keys that it takes."""

    kind: str

    def keys_of_kind(self) -> tuple[str, ...]:
        if self.kind not in self.kinds:
            raise ValueError(f"unknown kind {self.kind!r:.60}; {suggestion(self.kind, self.kinds)}")
        return self.kinds[self.kind]

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if stray := sorted(self.model_fields_set - {"kind", *self.keys_of_kind()}):
            raise ValueError(f"'{stray[0]}' has no effect with kind '{self.kind}'; remove it or change the kind")
        return self

    @model_serializer(mode="wrap")
    def _only_keys_of_kind(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        wanted = ("kind", *self.keys_of_kind())
        return {key: value for key, value in serialize(self).items() if key in wanted}
