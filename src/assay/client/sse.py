"""The released import path of `assay.client.protocols.sse`."""

from assay.client.protocols.sse import *  # noqa: F403
