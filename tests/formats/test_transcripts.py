"""Exchanges recorded from real servers raise no false alarm."""

import json
import re

from assay.client.reply import parse
from assay.probes.framework.invariants import NOT_APPLICABLE
from assay.probes.framework.protocol import PROTOCOL
from tests.formats.exchanges import exchange

IGNORE_ECHO = ("llama.cpp", "transformers-serve")  # They really do.


def recorded(folder):
    for path in sorted(folder.glob("*/*.txt")):
        sent, marker, received = path.read_text().partition("\n### response\n")
        line, _, body = sent.partition("\n")
        head, _, raw = received.partition("\n\n")
        if marker and line.startswith("POST /v1/") and line.endswith("completions") and " 200 " in head[:16]:
            fields = json.loads(re.sub(r'"prompt": \[.*characters in all.*?\d\]', '"prompt": [0]', body))
            yield f"{path.parent.name}/{path.stem}", parse(exchange(fields, raw, line.split()[1]))


def test_no_recorded_exchange_breaks_an_invariant(shared_data):
    replies = dict(recorded(shared_data / "transcripts"))
    breaches = {
        (name, check.id): outcome
        for name, reply in replies.items()
        for check, rule in PROTOCOL.items()
        if (outcome := rule(reply)) not in (None, NOT_APPLICABLE)
    }
    assert {(name.partition("/")[0], check) for name, check in breaches} == {
        (server, "protocol.echo") for server in IGNORE_ECHO
    }
    assert len(replies) > 80
    assert all("error" in name for name, reply in replies.items() if not reply.ok)
