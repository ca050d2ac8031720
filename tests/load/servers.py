"""Mocks that can answer the agents' questions, and go wrong under load in ways that no engine does."""

import json
import re

MARKER = re.compile(r"KY\d{10}")


def answer(body):
    """As tokens. Any other question is answered in words that depend on its length alone."""
    asked, whole = body["messages"][-1]["content"], json.dumps(body["messages"])
    if count := re.search(r"Count from (\d+) to (\d+)", asked):
        return [f"{number}, " for number in range(int(count[1]), int(count[2]) + 1)]
    if line := re.search(r"write nothing else: (.*)", asked):
        return [line[1]]
    if key := re.search(r'Call \w+ with {"key": "(\d+)', asked):
        return [key[1]]
    return MARKER.findall(whole)[:1] or ["plain", f" words {len(asked)}"]
