"""The released import path of `assay.client.dialects.drafting`."""

from assay.client.dialects.drafting import *  # noqa: F403
