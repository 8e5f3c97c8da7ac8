"""What commands print beside a run's progress."""

import sys
from collections.abc import Sequence

from fednode.wording import printable


def tell(*lines: str) -> None:
    """On stderr, which leaves stdout to results."""
    print(printable("\n".join(lines)), end="\n" if lines else "", file=sys.stderr, flush=True)


def print_table(rows: Sequence[Sequence[str]], *, right: bool = False) -> None:
    from rich.cells import cell_len

    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = ((cell, " " * (width - cell_len(cell))) for cell, width in zip(row, widths, strict=True))
        print("  ".join(gap + cell if right else cell + gap for cell, gap in padded).rstrip())
