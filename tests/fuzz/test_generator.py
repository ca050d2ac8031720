"""The generator covers its table, and every request that it makes is valid."""

from itertools import islice

import pytest

from assay.audit.shrinking.validity import oddities
from assay.client.request_schema import listed_fields
from assay.records import Reply, Request
from assay.traffic.generator.abilities import Abilities
from assay.traffic.generator.asks import Draft
from assay.traffic.generator.covering import Covering
from assay.traffic.generator.dimensions import TOOLS, VALUES
from assay.traffic.generator.strings import COMMON_WORDS

ABLE = Abilities(
    window_tokens=32_768,
    words=COMMON_WORDS,
    word_ids=tuple(range(len(COMMON_WORDS))),
    tags=("a",),
    adapters=("a", "b"),
)
# Servers take these, though shrinking would not make them.
UNUSUAL = {
    "it does not begin with the user",
    "it does not end with the user or a tool",
    "a role speaks twice in a row",
    "it asks for several greedy choices",
}


def cases(abilities, seed, number, brief=False):
    return list(islice(iter(Covering(abilities.allows, seed, brief=brief).next_case, None), number))


def test_every_value_comes_early_and_makes_a_valid_ask():
    early = cases(ABLE, 1, 160)
    assert {item for case in early for item in case.items()} == set(VALUES)
    assert {odd for case in early for odd in oddities(Draft(case, 1, ABLE).ask)} <= UNUSUAL


@pytest.mark.parametrize("seed", range(3))
def test_the_brief_set_is_seeded_small_and_fits_the_server(seed):
    lacks = dict.fromkeys((TOOLS, "token ids", "adapters", "pictures"), "none")
    small = Abilities(window_tokens=1024, words=COMMON_WORDS, lacks=lacks)
    brief = cases(small, seed, 1000, brief=True)
    assert brief == cases(small, seed, 1000, brief=True) and len(brief) < 60
    asks = [Draft(case, seed, small).ask for case in brief]
    assert not any(ask.tools or ask.token_limit > 1024 for ask in asks)


def test_choices_that_are_refused_when_greedy_go_on_sampled_until_those_are_refused_too():
    covering = Covering(ABLE.allows, 1, brief=False)

    def with_four_choices():
        return [case for case in islice(iter(covering.next_case, None), 60) if case.get("choices") == "4"]

    covering.avoid({"choices": "4"}, hidden_in={"choices": "4", "stop": "met"})
    sampled = with_four_choices()
    assert sampled[0]["stop"] == "met" and all("sampling" in case for case in sampled)
    covering.avoid({"choices": "4"}, hidden_in=sampled[0])
    assert not with_four_choices()


def test_the_fields_of_an_openapi_document_are_read_through_its_references():
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Chat"}}}}
    document = {
        "paths": {"/v1/chat/completions": {"post": {"requestBody": body}}},
        "components": {"schemas": {"Chat": {"properties": {"messages": {}, "sparkle": {}}}}},
    }
    sent = {"id": "", "arm": "", "key": "", "request": Request(""), "started_at": 0, "elapsed_s": 0}
    assert listed_fields(Reply(http_status=200, body=document, **sent)) == {"messages", "sparkle"}
