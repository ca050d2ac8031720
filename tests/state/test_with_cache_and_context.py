"""On a canary, rescoring takes the place of known answers, and the checks that need none still run."""

import pytest

import assay as api

WINDOW = 768
LEFT_TO_STATE = ("cache.reuse", "cache.first_token", "cache.markers", "context.retrieval")


def statuses(url, folder, probes, **settings):
    result = api.check(url, probes=probes, out=folder, page=False, **settings)
    return {finding.check: finding.status for finding in result.findings}


@pytest.mark.slow
def test_a_corrupt_hit_is_one_failure_and_the_other_checks_keep_their_ids(canary, serve, tmp_path):
    url = serve(canary, fault="state-block-wrong", max_model_len=WINDOW)
    found = statuses(url, tmp_path, "cache,context,state")
    assert found["state.cache_hit"] == "fail"
    assert {found[check] for check in LEFT_TO_STATE} == {"skipped"}
    assert found["cache.hits"] == found["cache.salt"] == found["context.window"] == "pass"


def test_a_prompt_that_is_cut_in_silence_fails_on_a_canary(canary, serve, plain_openai, tmp_path):
    def keep_the_end(body):
        for message in body.get("messages", ()):
            message["content"] = " ".join(message["content"].split(" ")[-WINDOW:])

    url = plain_openai(serve(canary, max_model_len=2 * WINDOW), request=keep_the_end)
    assert statuses(url, tmp_path, "context", context_tokens=2 * WINDOW)["context.window"] == "fail"
