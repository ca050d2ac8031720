"""Tool calls are part of a reply when arms are compared."""

import contextlib
import json

import pytest

from assay.oracles.equivalence import whole_text
from assay.records import Reply, Request, ToolCall

PARAMETERS = {
    "type": "object",
    "properties": {"code": {"type": "string", "enum": ["  007 "]}},
    "required": ["code"],
    "additionalProperties": False,
}
FORCED = {
    "tools": [{"type": "function", "function": {"name": "unlock", "strict": True, "parameters": PARAMETERS}}],
    "tool_choice": "required",
    "parallel_tool_calls": False,
}


@pytest.fixture(scope="module")
def engines():
    pytest.importorskip("torch")
    from assay.engine.api.server import in_background
    from assay.engine.assembly import assemble, load
    from assay.engine.config import EngineConfig

    configs = [EngineConfig("scripted-plain", fault=fault) for fault in (None, "tool-value-altered")]
    loaded = load(configs[0])
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(in_background(assemble(config, loaded))) for config in configs]


def compare(assay, folder, urls, source, prompts):
    rows = [{"messages": [{"role": "user", "content": f"Call unlock for door {n}."}]} for n in range(prompts)]
    flags = ["--temperature", "0", "--extra-body", json.dumps(FORCED)]
    if source == "bodies":
        rows, flags = [row | FORCED | {"temperature": 0} for row in rows], []
    flags += ["--max-tokens", "128"]
    (folder / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    outcome = assay(
        "compare", *urls, "--probes", "completion", "--prompts", "p.jsonl", "--out", "run", *flags
    )
    findings = json.loads((folder / "run" / "verdict.json").read_text())["findings"]
    return outcome, {finding["check"]: finding for finding in findings}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["bodies", "extra-body"])
def test_arms_whose_calls_differ_do_not_agree(assay, tmp_path, engines, source):
    outcome, findings = compare(assay, tmp_path, engines, source, 64)
    assert (outcome.exit_code, findings["tools.strict"]["status"]) == (1, "fail")
    greedy = findings["completion.greedy"]
    assert greedy["figures"]["arms_agree"] is False
    assert greedy["figures"]["pairs_differing"] >= 64
    assert "arms agree" not in greedy["summary"] + outcome.output


def test_equal_calls_agree(assay, tmp_path, engines):
    outcome, findings = compare(assay, tmp_path, [engines[0]] * 2, "bodies", 3)
    assert outcome.exit_code == 0
    assert "the arms agree on 4 of 4" in findings["completion.greedy"]["summary"]


def test_only_a_call_s_name_and_values_count():
    def text(*call):
        common = {"id": "", "arm": "", "key": "", "http_status": 200, "started_at": 0, "elapsed_s": 0}
        return whole_text(Reply(request=Request(""), tool_calls=(ToolCall(*call),), **common))

    call = text("id-1", "f", '{"a": 1, "b": " x"}')
    assert call == text("id-2", "f", '{"b":" x","a":1}')
    assert call != text("id-1", "g", '{"a": 1, "b": " x"}')
    assert call != text("id-1", "f", '{"a": "1", "b": " x"}')
