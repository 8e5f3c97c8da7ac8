"""Columns and rows that would train a model without complaint, but are almost surely not meant as data."""

import re

import numpy as np

from fednode.data.numerals import SAMPLE
from fednode.data.sheet import Sheet
from fednode.data.words import Text, key_of
from fednode.wire.layout import Array

_ID_NAME = r"(.*[ _.-])?(id|uuid|guid)|id[ _.-].*|index|idx|row([ _.-]?(no|num|number))?|#|n[or]\.?|unnamed:? ?\d+"
_TIME_NAME = r"(.*[ _.-])?(time|timestamp|date|datetime|epoch|ts|t)([ _.-].*)?"
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*|\d{1,2}:\d\d(:\d\d.*| ?[ap]m)?|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}\b.*|[a-z]{3,9}\.? \d\d?, \d{4}\b.*"  # noqa: E501
_AMOUNT = r"[-(]?[$€£¥₹] ?-?[\d.,' ]+\)?|-?[\d.,' ]+ ?[%$€£¥₹]|\([\d.,]+\)|['=\"]+-?[\d.,]+\"?"
_WITH_UNIT = r"[<>~]?-?[\d.,' ]+ ?[^\d\s]{0,5}|[a-z]{3} -?[\d.,' ]+"
_TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "mean", "average")
_ENOUGH_TO_TELL = 10
_FEW_CATEGORIES = 20


def check_numbers(sheet: Sheet, column: str, values: Array) -> None:
    fix = "add the column to data.ignore, or to data.numeric or data.categorical if it is an input"
    name, steps = key_of(column), np.diff(values[:SAMPLE])
    enough = len(values) >= _ENOUGH_TO_TELL
    if re.fullmatch(_ID_NAME, name) or re.search(r"[a-z]I[Dd]$", column) or (enough and (steps == 1).all()):
        raise sheet.error(0, column, f"looks like an id or a row number; {fix}")
    if re.fullmatch(_TIME_NAME, name) and ((enough and (steps > 0).all()) or ("date" in name and values[0] > 20_000)):
        raise sheet.error(0, column, f"looks like a date or a time stamp; {fix}")
    for row, cell in enumerate(sheet.columns[column][:100].to_pylist()):
        if isinstance(cell, str) and re.fullmatch(r"0\d+", cell.strip()):
            raise sheet.error(row, column, f"starts with a zero, like a code; {fix}")


def check_words(sheet: Sheet, column: str, text: Text) -> None:
    filled = np.flatnonzero(text.codes >= 0)
    if not len(filled):
        return
    fix = "add the column to data.ignore, or to data.categorical if each value is a category"
    distinct = np.count_nonzero(np.bincount(text.codes + 1)[1:])
    sample = [text.words[code].lower() for code in text.codes[filled[:100]]]

    def mostly(pattern: str) -> bool:
        return 2 * sum(re.fullmatch(pattern, word) is not None for word in sample) > len(sample)

    if mostly(_DATE):
        raise sheet.error(filled[0], column, f"is a date or a time, which a model cannot take; {fix}")
    if mostly(_AMOUNT) or (distinct >= _ENOUGH_TO_TELL and mostly(_WITH_UNIT)):
        raise sheet.error(filled[0], column, f"is a number with a sign or a unit; write plain numbers, or {fix}")
    if distinct == len(filled) >= _ENOUGH_TO_TELL or distinct > max(_FEW_CATEGORIES, len(filled) / 2):
        problem = f"looks like an id or free text ({distinct:,} different values in {len(filled):,} rows)"
        raise sheet.error(filled[0], column, f"{problem}; {fix}")


def check_last_row(sheet: Sheet) -> None:
    """A spreadsheet's row of totals has a word such as 'Total', in a column where no other row has it."""
    for column, cells in sheet.columns.items():
        if (
            sheet.cell(len(sheet) - 1, column).lower().rstrip(":") in _TOTALS
            and cells.index(cells[-1]).as_py() == len(sheet) - 1
        ):
            raise sheet.error(len(sheet) - 1, column, "marks a row of totals; remove the row")


def check_text_labels(sheet: Sheet, column: str, text: Text) -> None:
    pattern = f"{_AMOUNT}|{_WITH_UNIT}" if len(text.words) >= _ENOUGH_TO_TELL else _AMOUNT
    if all(re.fullmatch(pattern, word.lower()) for word in text.words[:100] if word) and (text.codes >= 0).any():
        fix = "write plain numbers, or set task: classification if each is a class"
        raise sheet.error(int((text.codes >= 0).argmax()), column, f"is a number with a sign or a unit; {fix}")
