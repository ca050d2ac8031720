"""Fifty published templates, against transformers and against facts measured by other code."""

import contextlib
import csv
import hashlib
import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from assay.chat import samples
from assay.chat.audit.history import audit_history
from assay.chat.audit.levels import EFFORTS, NONSENSE
from assay.chat.audit.report import audit_template
from assay.chat.derive import derive_marks, merged_messages
from assay.chat.limits import Rejected
from assay.chat.loader import unchanged
from assay.chat.sources import read_source
from assay.oracles.checks import RIGHT, Wrong
from assay.oracles.rules.prompts import unopened_turn
from assay.probes.template.conversations import asked_twice
from tests.chat.support import published, transformers_tokenizer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def corpus(shared_data):
    """Each template's row of facts, with its marks derived."""
    folder = shared_data / "templates"
    in_trl = dict(
        re.findall(r"^\| `(\S+)` \|[^|]*\| (\S+\.jinja) \|", (folder / "SOURCES.md").read_text(), re.M)
    )
    rows = list(csv.DictReader((folder / "facts.csv").read_text().splitlines()))
    paths = [
        published(in_trl[row["file"]]) if row["file"] in in_trl else folder / row["file"] for row in rows
    ]
    assert [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths] == [
        row["sha256"] for row in rows
    ]
    assert len(rows) >= 50
    tokens = transformers_tokenizer().special_tokens_map
    templates = (unchanged(read_source(path)).with_special_tokens(tokens) for path in paths)
    return [(row, derive_marks(template)) for row, template in zip(rows, templates, strict=True)]


@pytest.fixture(scope="module")
def their_samples(shared_data):
    """The conversations behind the facts. Marks were derived without seeing them."""
    text = (shared_data / "templates" / "probes.json").read_text()
    conversations = json.loads(re.sub(r"Q(\d)Z", r"Zq\1x", text))
    return [samples.Sample(name, **conversation) for name, conversation in conversations.items()]


def _by_transformers(source, sample, variables, **options):
    try:
        return transformers_tokenizer().apply_chat_template(
            sample.messages, tools=sample.tools, chat_template=source, tokenize=False, **variables, **options
        )
    except Exception:
        return None


def test_marked_templates_render_as_the_unmarked_do_in_transformers(corpus, their_samples, monkeypatch):
    from transformers.utils import chat_template_utils

    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: samples.NOON))
    thinking = {"enable_thinking": True, "thinking": True, "reasoning_effort": "low"}
    settings = [({}, True), ({}, False), ({"enable_thinking": False}, True), (thinking, True)]
    for row, derivation in corpus:
        template, rendered = derivation.template, 0
        for sample in (*their_samples, *samples.SAMPLES):
            sample = sample.fitted(template) or sample
            for variables, header in settings:
                ours = sample.try_render(template, variables, add_generation_prompt=header)
                theirs = _by_transformers(
                    template.source.text, sample, variables, add_generation_prompt=header
                )
                assert (ours and ours.text) == theirs, (row["file"], sample.name, variables)
                rendered += ours is not None
        assert rendered >= 16, row["file"]


def test_derived_marks_separate_every_message_on_nine_in_ten(corpus, their_samples):
    def separates(derivation):
        fitted = filter(None, (sample.fitted(derivation.template) for sample in their_samples))
        return not derivation.merged and not merged_messages(derivation.template, fitted)

    merged = [row["file"] for row, derivation in corpus if not separates(derivation)]
    print(f"{len(corpus) - len(merged)} of {len(corpus)} separate every message; not {merged}")
    assert len(merged) <= len(corpus) / 10


def _effort_column(control):
    if control.changes == "nothing":
        return "ignored"
    listed = (*EFFORTS, NONSENSE)
    groups = [["unset"] * g.is_default + [v for v in g.values if v in listed] for g in control.groups]
    groups += [] if any(group.is_default for group in control.groups) else [["unset"]]
    text = " | ".join(
        "=".join(group) for group in sorted(filter(None, groups), key=lambda g: g[0] != "unset")
    )
    return text + (f" ; raises: {' '.join(control.rejected)}" if control.rejected else "")


def _switch_column(control):
    if control.changes == "nothing":
        return "ignored"
    on = next(group.is_default for group in control.groups if group.values == [True])
    return f"changes; default {'on' if on else 'off'}"


def _as_facts(template, their_samples):
    audit = audit_template(template)
    alone = {control.name: control for control in audit.controls if not control.given}
    thinking_on = {control.name: control for control in audit.controls if control.given}
    fitted = {sample.name: sample.fitted(template) for sample in their_samples}
    history = [audit_history(template, sample) for sample in fitted.values() if sample]
    effort_on = thinking_on.get("reasoning_effort")
    # The facts leave the Unicode sample out of this column, and test the next prompt with no system message.
    rewritten = [each.conversation for each in history if each.rewritten_on_append]
    assert bool(rewritten) == any(each.rewritten_on_append for each in audit.history)
    return {
        "conversations_rejected": " ".join(name for name, sample in fitted.items() if sample is None),
        "string_tool_arguments": (audit.tools.string_arguments or "n/a").replace("rejected", "raises"),
        "reads_clock": "yes" if audit.depends_on_date else "no",
        "enable_thinking": _switch_column(alone.pop("enable_thinking")),
        "thinking": _switch_column(alone.pop("thinking")),
        "reasoning_effort": _effort_column(alone.pop("reasoning_effort")),
        "reasoning_effort_with_thinking_on": _effort_column(effort_on) if effort_on else "same",
        "other_reasoning_variables": " ".join(sorted({*alone, *thinking_on} - {"reasoning_effort"})),
        "prompt_reasoning_default": audit.reasoning_block.default,
        "prompt_reasoning_on": audit.reasoning_block.on,
        "prompt_reasoning_off": audit.reasoning_block.off,
        "old_reasoning_kept": "yes" if audit.old_reasoning_kept == "all" else "no",
        "history_rewritten_on_append": " ".join(name for name in rewritten if name != "unicode") or "no",
        "prompt_is_prefix_of_next_prompt": "yes" if history[-1].prompt_is_prefix else "no",
        "marks_lost_in_next_request": " ".join(e.conversation for e in history if e.marks_lost) or "no",
    }


def test_the_audit_agrees_with_the_facts(corpus, their_samples):
    disagreements = {
        (row["file"], column): (found, row[column])
        for row, derivation in corpus
        for column, found in _as_facts(derivation.template, their_samples).items()
        if found != row[column]
    }
    # The facts miss this control: thinking_mode="chat" closes the reasoning block.
    missed = {
        ("deepseek-v4.1-flash.jinja", "other_reasoning_variables"): (
            "drop_thinking thinking_mode",
            "drop_thinking",
        )
    }
    assert disagreements == missed


def test_editing_the_last_message_keeps_every_earlier_mark(corpus):
    for row, derivation in corpus:
        sample = samples.CHAT.fitted(derivation.template)
        edited = replace(
            sample, messages=[*sample.messages[:-1], {"role": "user", "content": "Something else"}]
        )
        before, after = (each.render(derivation.template) for each in (sample, edited))
        edge = after.text.encode().index(b"Something else")
        assert [m for m in before.marks if m <= edge] == [m for m in after.marks if m <= edge], row["file"]


def test_no_published_template_leaves_a_turn_of_the_user_unopened(corpus):
    turns, outcomes = asked_twice().turns, {}
    messages = [{"role": turn.role, "content": turn.content} for turn in turns]
    for row, derivation in corpus:
        with contextlib.suppress(Rejected):
            outcomes[row["file"]] = unopened_turn(turns, derivation.template.render(messages).text)
    assert not [name for name, outcome in outcomes.items() if isinstance(outcome, Wrong)]
    assert sum(outcome is RIGHT for outcome in outcomes.values()) > len(corpus) / 2
