"""A table as examples: its label, its input columns and its empty cells."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fednode.data import suspects
from fednode.data.blocks import allocate, blocks, on_threads
from fednode.data.moments import moments_of
from fednode.data.raw import Labels, Raw, ReadRequest
from fednode.data.sheet import NO_VALUE, MixedColumnError, Sheet
from fednode.data.words import Text, key_of, listed
from fednode.errors import UsageError
from fednode.schemas.data import MAX_WORD, Reading
from fednode.schemas.dataset import MAX_CATEGORIES, Column, DataDescription, Form, InputSummary
from fednode.wire.layout import Array
from fednode.wording import counted

LABEL_NAMES = ("label", "target", "class", "y")
_MANY_ROWS = 50_000


def expected_headers(request: ReadRequest) -> list[str]:
    labels = [request.reading.label] if request.reading.label else LABEL_NAMES
    return [*labels, *(column.name for column in (request.agreed.columns if request.agreed else ()))]


@dataclass(frozen=True)
class TableInputs:
    sheet: Sheet
    reading: Reading
    columns: dict[str, Labels]
    """Numbers or words, by header."""
    usable: Array

    @property
    def form(self) -> Form:
        return "table"

    def summarise(self, training: Array, normalize: bool) -> InputSummary:
        vouched_for = _headers(self.sheet, (*self.reading.categorical, *self.reading.numeric))

        def column(header: str) -> Column:
            values = self.columns[header]
            if isinstance(values, Text):
                if header not in vouched_for:
                    suspects.check_words(self.sheet, header, values)
                return Column(name=header, categories=self._categories(header, values))
            if header not in vouched_for:
                suspects.check_numbers(self.sheet, header, values)
            known = values.take(training)
            return Column(name=header, moments=moments_of(known[~np.isnan(known)] if self._fills else known))

        columns = tuple(on_threads(column, list(self.columns), len(self.sheet) > _MANY_ROWS))
        return InputSummary(form="table", columns=columns, ignored=_headers(self.sheet, self.reading.ignore))

    @property
    def _fills(self) -> bool:
        return self.reading.missing == "mean"

    def _categories(self, header: str, text: Text) -> tuple[str, ...]:
        categories = (text if len(self.usable) == len(text) else text[self.usable]).distinct()
        if len(categories) > MAX_CATEGORIES or any(len(word) > MAX_WORD for word in categories):
            limits = f"{MAX_CATEGORIES:,} categories of {MAX_WORD} characters"
            raise self.sheet.error(0, header, f"is in a column past the limit of {limits}; add it to data.ignore")
        return categories

    def encode(self, description: DataDescription, rows: Array) -> Array:
        headers = _agreed_headers(self.sheet, description)
        sources = [self._source(column, header) for column, header in zip(description.columns, headers, strict=True)]
        out = allocate((len(rows), description.row_shape[0]), "float32")
        mean, scale = np.array(description.input_mean)[:, None], np.array(description.input_scale)[:, None]

        def fill(block: slice) -> None:
            picked = rows[block]
            by_input, start = np.empty((out.shape[1], len(picked))), 0
            for column, source in zip(description.columns, sources, strict=True):
                width = 1 if column.categories is None else len(column.categories)
                values = source.take(picked)
                by_input[start : start + width] = (
                    values == np.arange(width)[:, None] if column.categories is not None else values
                )
                start += width
            if mean.size:
                by_input -= mean
                by_input /= scale
            out[block] = by_input.T

        # A wide table's blocks have many rows all the same, as each column of each costs a call.
        on_threads(fill, blocks(len(rows), min(out.shape[1], 500)))
        return out

    def _source(self, column: Column, header: str) -> Array:
        """Each row's number, or the position of its category."""
        values = self.columns[header]
        if column.categories is None:
            numbers = _as_numbers(self.sheet, header, values)
            return np.where(np.isnan(numbers), column.moments[1], numbers) if self._fills else numbers
        positions = (values if isinstance(values, Text) else self.sheet.words(header)).positions_in(column.categories)
        if not self._fills and positions.min() < 0 and len(unknown := self.usable[positions[self.usable] < 0]):
            raise self.sheet.error(
                unknown[0],
                header,
                f"is not one of this run's categories ({listed(column.categories)}); correct it. "
                "A run with data.missing: mean takes it for an empty cell",
            )
        return positions.astype(np.int16)


def from_sheet(sheet: Sheet, request: ReadRequest) -> Raw:
    reading = request.reading
    suspects.check_last_row(sheet)
    site = sheet.find(reading.site) if reading.site else None
    if site and reading.window:
        text = sheet.words(site, NO_VALUE)
        sheet = sheet.take(np.argsort(text.positions_in(text.distinct()), kind="stable"))
    label = label_header(sheet, reading) if request.labelled else None
    if label and label in (site, *_headers(sheet, reading.ignore)):
        raise UsageError(f"{label!r} is the label column, so it cannot also be ignored or name the site")
    other = {label, site, *_headers(sheet, (*reading.ignore, reading.label or ""))}
    headers, notes = [header for header in sheet.columns if header not in other], []
    categorical = set(_headers(sheet, reading.categorical))
    if request.agreed:
        agreed = dict(zip(_agreed_headers(sheet, request.agreed), request.agreed.columns, strict=True))
        if unused := [header for header in headers if header not in agreed]:
            notes.append(f"{sheet.name}: column {listed(unused)} not used")
        headers, wordy = list(agreed), {header for header, column in agreed.items() if column.categories is not None}
    elif not headers:
        raise UsageError(f"{sheet.name} has no input columns beside {listed(sheet.columns)}")
    else:
        wordy = categorical

    def read(header: str) -> Labels:
        return (
            sheet.words(header, NO_VALUE if header in categorical else ()) if header in wordy else sheet.values(header)
        )

    columns = dict(zip(headers, on_threads(read, headers, len(sheet) > _MANY_ROWS), strict=True))
    for header in set(_headers(sheet, reading.numeric)) & set(columns):
        _as_numbers(sheet, header, columns[header])
    labels = _labels(sheet, label, request) if label else None
    sites = sheet.words(site, NO_VALUE) if site else None
    essential = {header: values for header, values in ((label, labels), (site, sites)) if header and values is not None}
    rows = _usable_rows(sheet, reading, columns, essential, notes)
    return Raw(
        sheet.name,
        TableInputs(sheet, reading, columns, rows),
        labels,
        rows,
        partial(sheet.place, column=label or ""),
        label_column=label,
        notes=tuple(notes),
        origins=sheet.row_numbers,
        sites=sites[rows].groups(rows) if sites else {},
    )


def _headers(sheet: Sheet, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(header for name in names if (header := sheet.find(name)))


def _agreed_headers(sheet: Sheet, description: DataDescription) -> tuple[str, ...]:
    if description.form != "table":
        raise UsageError(f"{sheet.name} is a table, but this run's data is {description.form}")
    names = tuple(column.name for column in description.columns)
    if absent := [name for name in names if sheet.find(name) is None]:
        raise UsageError(
            f"{sheet.name} has no column {listed(absent)}, which this run's model takes; add or rename it "
            f"(its columns are {listed(sheet.columns)})"
        )
    return _headers(sheet, names)


def label_header(sheet: Sheet, reading: Reading) -> str:
    found = _headers(sheet, (reading.label,) if reading.label else LABEL_NAMES)
    if found[-1:] == (sheet.find("y"),) and not reading.label and (len(found) > 1 or sheet.find("x")):
        found = found[:-1]  # Then it is a coordinate.
    if len(found) == 1:
        return found[0]
    problem = f"has no label column {reading.label!r}" if reading.label else "does not show which column is the label"
    raise UsageError(f"{sheet.name} {problem}; set data.label to one of its headers: {listed(sheet.columns, 30)}")


def _labels(sheet: Sheet, header: str, request: ReadRequest) -> Labels:
    classes = request.agreed.classes if request.agreed else request.reading.classes
    literal = set(map(key_of, classes)) & set(NO_VALUE)
    if literal:
        return sheet.words(header, literal)
    try:
        labels = sheet.values(header)
    except MixedColumnError as error:
        if not request.classifying:
            problem = str(error).rpartition(";")[0]
            raise UsageError(f"{problem}; correct it, or set task: classification if these are classes") from None
        return sheet.words(header)
    if isinstance(labels, Text) and not request.classifying:
        suspects.check_text_labels(sheet, header, labels)
    return labels


def _as_numbers(sheet: Sheet, header: str, values: Labels) -> Array:
    if isinstance(values, Text):
        raise sheet.error(int((values.codes >= 0).argmax()), header, "is not a number, as it must be here; correct it")
    return values


def _usable_rows(
    sheet: Sheet, reading: Reading, inputs: dict[str, Labels], essential: dict[str, Labels], notes: list[str]
) -> Array:
    """Adds what it dropped or filled to `notes`."""
    dropped, filled = np.zeros(len(sheet), bool), 0
    for header, values in (essential | inputs).items():
        empty = values.codes < 0 if isinstance(values, Text) else np.isnan(values)
        if not (count := int(np.count_nonzero(empty))):
            continue
        if reading.missing == "drop" and count < len(sheet):
            dropped |= empty
        elif reading.missing == "mean" and header not in essential:
            filled += count
        else:
            row = int(empty.argmax())
            fix = "set data.missing to drop (the row)"
            if header not in essential:
                fix = "add the column to data.ignore" + (f", or {fix} or mean" if count < len(sheet) else "")
            if isinstance(values, Text) and sheet.cell(row, header):
                fix += f". If it is a real value, use data.{'classes' if header in essential else 'categorical'}"
            raise sheet.error(row, header, f"has no value ({count:,} in this column); fill it in, or {fix}")
    if dropped.all():
        raise UsageError(f"{sheet.name}: every row has an empty cell, so data.missing: drop leaves none; use mean")
    if dropped.any():
        notes.append(f"{sheet.name}: dropped {dropped.sum():,} of {len(sheet):,} rows for empty cells")
    if filled:
        notes.append(f"{sheet.name}: filled {counted(filled, 'empty cell')}")
    return np.flatnonzero(~dropped)
