"""What a probe is written with. docs/architecture.md has a whole example."""

from assay.probes.framework.control import controlled, send_controlled
from assay.probes.framework.probe import NoOptions, Probe
from assay.probes.framework.session import Arm, Session
from assay.probes.framework.tally import Blame, Check, Observation, tally
from assay.probes.framework.view import ArmView, View
from assay.scenarios import Step

__all__ = [
    "Arm",
    "ArmView",
    "Blame",
    "Check",
    "NoOptions",
    "Observation",
    "Probe",
    "Session",
    "Step",
    "View",
    "controlled",
    "send_controlled",
    "tally",
]
