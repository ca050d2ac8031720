"""The name under which a run stores the requests that came before its probes."""

PILOT = "pilot"
