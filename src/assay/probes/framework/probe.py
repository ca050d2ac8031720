"""A probe: one half collects exchanges, the other judges them with no network."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import msgspec
from msgspec import Struct

from assay.errors import InputError
from assay.records import Finding, Server
from assay.settings import Settings, flag_name

if TYPE_CHECKING:
    from assay.probes.framework.session import Session
    from assay.probes.framework.view import View

Options = TypeVar("Options", bound=Struct)


class NoOptions(Struct, frozen=True):
    pass


@dataclass(frozen=True, kw_only=True)
class Probe(Generic[Options]):
    name: str
    collect: "Callable[[Session[Options]], Awaitable[None]]"
    judge: "Callable[[View[Options]], Iterable[Finding]]"
    options: type[Options]  # fields declared with `flag` become flags; probes may share a name
    by_default: Callable[[Settings, Options], bool] = lambda settings, options: True
    # A comparison of two live arms has it unasked, for where another probe cannot run. It finds out if so.
    stands_in: bool = False
    preflight: Callable[[Settings, Options], None] = lambda settings, options: None  # raises InputError
    order: int = 50  # lower runs first
    weight: float = 1.0  # its share of the run's false-alarm budget
    format: int = 1  # of the keys, tags and notes that it stores; `ArmView.format` gives a run's
    needs_sense: bool = False  # it relies on what the model means, so it is skipped on a canary
    # Why a server has nothing for it to examine. Then it sends nothing, and is no gap in what a run covers.
    absent: Callable[[Server, Settings], str | None] = lambda server, settings: None
    needs_greedy: bool = True  # else its asks go without a temperature that the server refuses
    expected_statuses: tuple[int, ...] = ()  # HTTP refusals that it provokes, and judges itself
    # About how many prompt and reply tokens it costs on one arm, to estimate the time left.
    typical_tokens: Callable[[Settings, Options], tuple[int, int]] = lambda settings, options: (2000, 500)

    def only_stands_in(self, settings: Settings) -> bool:
        return self.stands_in and not self.by_default(settings, self.read_options(settings))

    def read_options(self, settings: Settings) -> Options:
        own = {
            name: value for name, value in settings.options.items() if name in self.options.__struct_fields__
        }
        try:
            return msgspec.convert(own, self.options, strict=False)
        except msgspec.ValidationError as error:
            raise invalid_setting(error) from error


def invalid_setting(error: msgspec.ValidationError) -> InputError:
    reason, _, place = str(error).partition(" - at `$.")
    name = flag_name(place.rstrip("`").partition("[")[0]) if place else "a setting"
    return InputError(f"Bad value for {name}: {reason.replace('`', '')}.")
