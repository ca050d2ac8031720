"""Which requests a server really had at the same time."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, islice

_MOST_NAMED = 16  # Naming every neighbour of thousands at once would outgrow the replies.


@dataclass(slots=True)
class Company:
    """One request's neighbours. `most` is known once it has ended."""

    most: int = 0
    names: list[str] = field(default_factory=list)


class InFlight:
    def __init__(self) -> None:
        self._numbers = count()
        self._present: dict[int, str] = {}
        self._still_naming: dict[int, Company] = {}
        # Each start, and the others that it met, unless a later start met as many. So few are held.
        self._peaks: list[tuple[int, int]] = []

    @contextmanager
    def joined(self, name: str) -> Iterator[Company]:
        number = next(self._numbers)
        company = Company(names=list(islice(self._present.values(), _MOST_NAMED)))
        for other_number, other in list(self._still_naming.items()):
            other.names.append(name)
            if len(other.names) == _MOST_NAMED:
                del self._still_naming[other_number]
        if len(company.names) < _MOST_NAMED:
            self._still_naming[number] = company
        while self._peaks and self._peaks[-1][1] <= len(self._present):
            self._peaks.pop()
        self._peaks.append((number, len(self._present)))
        self._present[number] = name
        try:
            yield company
        finally:
            del self._present[number]
            self._still_naming.pop(number, None)
            company.most = self._peaks[bisect_left(self._peaks, (number, 0))][1]
