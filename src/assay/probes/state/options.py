"""The flags of the state probe."""

from typing import Annotated, Literal

from msgspec import Struct

from assay.settings import Role, flag


class Options(Struct, frozen=True):
    expect: Annotated[
        Literal["same", "close"], flag("With `close`, no other server is a reference.", role=Role.JUDGES)
    ] = "same"
    deterministic: Annotated[
        bool, flag("Require equal tokens and logprobs for equal asks, whether cold, cached or in a batch.")
    ] = False
