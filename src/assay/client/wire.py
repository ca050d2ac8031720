"""The released import path of `assay.client.protocols.wire`."""

from assay.client.protocols.wire import *  # noqa: F403
