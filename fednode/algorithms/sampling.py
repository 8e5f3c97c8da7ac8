"""Who takes part in a round."""

from collections.abc import Callable, Sequence
from random import Random

from fednode.seeds import derive


def cohort_size(fraction: float, roster: int) -> int:
    return max(1, round(fraction * roster))


def draw_cohort(
    roster: Sequence[str], size: int, available: Callable[[str], bool], seed: int, round_: int, attempt: int
) -> list[str]:
    """The first `size` available nodes of a seeded permutation, which is only shuffled as far as it is read."""
    random = Random(derive(seed, "cohort", round_, attempt)).random
    moved: dict[int, int] = {}
    cohort: list[str] = []
    for place in range(len(roster)):
        other = place + int(random() * (len(roster) - place))
        node = roster[moved.get(other, other)]
        moved[other] = moved.get(place, place)
        if available(node):
            cohort.append(node)
            if len(cohort) == size:
                break
    return cohort
