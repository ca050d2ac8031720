"""Learns whether a server lists logprobs, for a probe that works without them too."""

from assay.client.requests import Requests
from assay.probes.framework.session import Arm
from assay.records import Ask, Kind

_LISTED = 5  # the most that every server lists


async def logprobs_to_ask(arm: Arm, requests: Requests | None = None) -> int | None:
    """A value for `Ask.logprobs`. `requests` are those of another API than the run's."""
    requests = requests or arm
    if not requests.accepts("logprobs"):
        return None
    ask = Ask.chat("Name a colour.", max_tokens=1, stream=False, logprobs=_LISTED)
    reply = await arm.send(f"logprobs/{requests.server.api}", requests.request(ask, kind=Kind.CONTROL))
    return _LISTED if reply.ok else None
