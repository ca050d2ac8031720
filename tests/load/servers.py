"""A mock that can answer a load's questions. As a command, it takes the flags of the plain mock."""

import json
import re

from tests.support.mock_server import main

MARKER = re.compile(r"KY\d{10}")


def answer(body):
    """As tokens. Any other question is answered in words that depend on its length alone."""
    asked = body["messages"][-1]["content"]
    if count := re.search(r"Count from (\d+) to (\d+)", asked):
        return [piece for number in range(int(count[1]), int(count[2]) + 1) for piece in (str(number), ", ")]
    if line := re.search(r"write nothing else: (.*)", asked):
        return [line[1]]
    if key := re.search(r'Call \w+ with {"key": "(\d+)', asked):
        return [key[1]]
    return MARKER.findall(json.dumps(body["messages"]))[:1] or ["plain", f" words {len(asked)}"]


if __name__ == "__main__":
    main(say=lambda body: None if body.get("ignore_eos") else answer(body))
