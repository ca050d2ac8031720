"""How a finding words its cause. One that this run did not establish says so."""

from assay.probes.framework.view import ArmView

GUESS = "This is a guess."


def guess(text: str) -> str:
    return text if text.startswith(GUESS) else f"{GUESS} {text}"


def speculates(arm: ArmView) -> bool:
    """Only then may a cause name speculation: advice to turn off what is off is a dead end."""
    return arm.server.speculation.enabled is True
