"""What the released code stored, and where today's code may differ from it."""

import json
from collections import Counter
from pathlib import Path

RELEASE = Path(__file__).with_name("2055c68")
RECORDINGS = sorted(path.name.removesuffix(".tar.xz") for path in RELEASE.glob("*.tar.xz"))
VERDICT = "verdict"

# Results that the release got wrong. An entry is
# (recording, a check's id or VERDICT): (the right status, why the old one was wrong).
CORRECTED = {}


def read(path):
    return json.loads(Path(path).read_text())


def assert_same_results(recording, stored, today):
    """Both are as in verdict.json. Today's may have further checks, but the same verdict."""

    def corrected(check, status):
        return CORRECTED.get((recording, check), (status,))[0]

    old = Counter((f["check"], f["arm"], corrected(f["check"], f["status"])) for f in stored["findings"])
    checks = {check for check, _, _ in old}
    new = Counter((f["check"], f["arm"], f["status"]) for f in today["findings"] if f["check"] in checks)
    assert sorted((new - old).elements()) == sorted((old - new).elements()), "today's, then the release's"
    assert today["verdict"] == corrected(VERDICT, stored["verdict"]), today["reason"]
