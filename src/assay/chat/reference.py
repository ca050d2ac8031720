"""Renders chat requests as a server should, with a reference template and tokenizer."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import product
from typing import Any

from assay.chat import loader, sandbox
from assay.chat.audit.controls import switches
from assay.chat.audit.tools import audit_tools
from assay.chat.limits import Rejected, TemplateError
from assay.chat.messages import from_openai
from assay.chat.renderings import Expected, Rendering
from assay.chat.samples import fitted_samples, with_placeholders
from assay.chat.sources import Source, read_source
from assay.chat.template import ChatTemplate
from assay.chat.toolformat import needs_string_arguments


class Renderer:
    def __init__(self, source: str) -> None:
        self._plain, self._tokenizer = loader.with_tokenizer(loader.unchanged(read_source(source)), source)
        self._with_tools = loader.unchanged(read_source(source, for_tools=True))
        self._words = sandbox.outline(self._plain.jinja, source).strings
        self.expect({"messages": [{"role": "user", "content": "Hello."}]})  # A broken template raises here.

    def expect(self, body: dict[str, Any]) -> Expected:
        template = self._with_tools if body.get("tools") else self._plain
        has_calls = any("tool_calls" in message for message in body["messages"])
        messages = from_openai(
            body["messages"], string_arguments=has_calls and needs_string_arguments(template)
        )
        found: dict[str, Rendering] = {}
        for variables, now in _settings(body, template):
            try:
                prompt = template.render(
                    messages, tools=body.get("tools"), variables=variables, tokenizer=self._tokenizer, now=now
                )
            except Rejected:
                continue
            found.setdefault(prompt.text, Rendering(prompt.text, prompt.token_ids))
        bos = template.source.special_tokens.get("bos_token", "")
        return Expected(list(found.values()), bos, self._words)


def _settings(body: dict[str, Any], template: ChatTemplate) -> Iterator[tuple[dict[str, Any], datetime]]:
    """Servers let an effort imply a thinking switch, and a server's date may be a day from ours."""
    variables = dict(body.get("chat_template_kwargs") or {})
    implied: list[dict[str, Any]] = [{}]
    if effort := body.get("reasoning_effort"):
        variables["reasoning_effort"] = effort
        implied += [{"enable_thinking": effort != "none"}, switches(effort != "none")]
    days = (0, -1, 1) if "strftime_now" in template.jinja else (0,)
    for day, switched in product(days, implied):
        yield switched | variables, datetime.now() + timedelta(days=day)


def keeps_tool_results(jinja: str) -> bool | None:
    """For the template that a server says it uses. None if that does not render here."""
    try:
        template = with_placeholders(
            loader.unchanged(Source("of the server", jinja.encode(errors="replace")))
        )
        return audit_tools(template, fitted_samples(template)).results == "kept"
    except TemplateError:
        return None
