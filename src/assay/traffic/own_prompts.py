"""A user's own requests as a load: each in its turn, over and over."""

from collections.abc import Sequence

from assay.records import Ask
from assay.scenarios import Scenario, Step
from assay.traffic.load import Traffic


class OwnPrompts(Traffic):
    def __init__(self, asks: Sequence[Ask]) -> None:
        super().__init__(seed=0)
        self.asks = asks

    def session(self, index: int) -> Scenario:
        return Scenario(steps=(Step(str(index), self.asks[index % len(self.asks)]),))
