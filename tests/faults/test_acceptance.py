"""Acceptance on long prompts, with a model that loses track of its task there."""

import pytest
from msgspec.structs import replace

from assay.engine.api.prompts import Prompter
from tests.faults.outcomes import failed


class LosesTheTask(Prompter):
    def chat(self, body):
        if len(str(body.messages)) > 5000 and not body.response_format:
            body = replace(body, messages=[{"role": "user", "content": "Tell a story."}])
        return super().chat(body)


@pytest.mark.parametrize(
    ("fault", "failures"), [(None, set()), ("spec-acceptance-collapse", {"acceptance.collapse"})]
)
def test_a_schema_makes_a_weak_model_copy(serve, audit, fault, failures):
    url = serve(draft="ngram", fault=fault, parts={"prompter": LosesTheTask})
    result = audit(url, "acceptance")
    assert failed(result) == failures
    assert "skipped" not in result.find("acceptance.collapse").summary
