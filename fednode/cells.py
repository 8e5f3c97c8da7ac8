"""Keeps text from being run as a formula when a spreadsheet opens a CSV file."""

import re

_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def escaped(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
