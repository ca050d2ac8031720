"""An earlier import path of `whole_text`."""

from assay.oracles.equivalence import whole_text as whole_text
