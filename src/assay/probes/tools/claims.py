"""What a pass of each check may say, given the cases that this run got to judge."""

from assay.probes.framework import ArmView
from assay.probes.framework.symptoms import right_keys
from assay.probes.framework.twins import pairs
from assay.probes.tools import judging

_CHOICES = {"choice/required/": "required", "choice/named/": "a named tool", "none": "none"}


def parsed(arm: ArmView) -> str | None:
    if any(key.startswith("auto/") for key in right_keys(judging.parsed(arm))):
        return None
    return "a forced call is parsed (the model made no call by choice)"


def values(arm: ArmView) -> str:
    kinds = dict.fromkeys(map(judging.case_name, right_keys(judging.values(arm))))
    return f"{', '.join(kinds)} arguments arrive exactly as the model wrote them"


def choice(arm: ArmView) -> str:
    keys = right_keys(judging.choice(arm))
    obeyed = [name for prefix, name in _CHOICES.items() if any(key.startswith(prefix) for key in keys)]
    return f"tool_choice is obeyed ({', '.join(obeyed)})"


def own(arm: ArmView) -> str | None:
    called, given = len(right_keys(judging.own(arm))), len(list(pairs(arm, "own/")))
    return None if called == given else f"{called} of your {given} tools could be called"
