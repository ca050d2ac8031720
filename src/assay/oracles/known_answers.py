"""Judges a reply by an answer that was planted in its prompt."""

import re

from assay.oracles.checks import RIGHT, Wrong
from assay.records import Reply, excerpt


def missed(reply: Reply) -> Wrong | None:
    """Why the answer does not hold every code under the request's tag `codes`."""
    unformatted = re.sub(r"[\s,*`-]", "", reply.answer)
    lost = " and ".join(code for code in reply.tags["codes"] if code not in unformatted)
    if lost:
        return Wrong(f"{lost} was planted, and the answer is {excerpt(reply.answer.strip(), 50)}")
    return RIGHT
