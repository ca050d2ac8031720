"""Scores at several levels of concurrency."""

import re

import pytest

import assay as api
from assay.engine.api.server import in_background
from assay.engine.assembly import assemble, load
from assay.engine.config import EngineConfig
from assay.engine.faults.load import CrowdedStart, Garbling
from assay.engine.parts import Parts
from tests.tasks.server import Said


def doubler(crowd=1000):
    """Wrong for good once `crowd` requests have been in flight."""
    seen = set()

    def answer(body, in_flight):
        seen.add(in_flight)
        asked = re.search(r"Double (\d+)", body["messages"][-1]["content"])
        return asked and Said(f"#### {2 * int(asked[1]) + (max(seen) >= crowd)}")

    return answer


@pytest.fixture
def flags(jsonl, tmp_path):
    suite = jsonl("doubles.jsonl", *({"prompt": f"Double {n}.", "number": 2 * n} for n in range(32)))
    return {
        "probes": "tasks",
        "suite": suite,
        "seeds": 1,
        "concurrency": "16,1",
        "out": tmp_path / "run",
        "page": False,
    }


def test_a_score_that_falls_with_load_fails_with_no_baseline(dictated, flags):
    server = dictated(doubler(crowd=2))
    result = api.check(server.url, **flags)
    assert result.verdict == "fail" and result.find("tasks.load_16").figures["baseline"] == 1
    assert result.find("tasks.doubles_seed_1_at_1").figures["score"] == 1
    assert "it solves fewer problems under load" in api.render(result.run, "markdown")
    assert len(server.bodies) == 64 and len({body["seed"] for body in server.bodies}) == 32


def test_a_steady_score_passes_only_at_levels_that_were_reached(dictated, flags):
    result = api.check(dictated(doubler()).url, **flags | {"concurrency": "1,16,64"})
    assert result.find("tasks.load_16").status == "pass"
    assert result.verdict == "inconclusive" and "never in flight" in result.find("tasks.load_64").summary


@pytest.mark.parametrize(("crowd", "load", "between"), [(1000, "fail", "fail"), (2, "info", "pass")])
def test_levels_pair_between_arms_too(dictated, flags, crowd, load, between):
    result = api.compare(dictated(doubler(crowd)).url, dictated(doubler(2)).url, **flags)
    assert result.find("tasks.load_16").status == load
    assert result.find("tasks.score_at_1").status == "pass"
    assert (result.find("tasks.score_at_16").status == "fail") == (between == "fail")


def test_the_replies_that_load_lost_are_rescored(jsonl, flags):
    class Crowded(CrowdedStart):
        _crowd = 5

        def spoil(self, sequence, start):
            super().spoil(sequence, 4, 2)

    rows = ({"prompt": f"What is {n} plus 100?", "number": n + 100} for n in range(32))
    config = EngineConfig("scripted-plain", max_model_len=300)
    with in_background(assemble(config, load(config), Parts(scheduler=Crowded, decoder=Garbling))) as url:
        result = api.check(url, **flags | {"suite": jsonl("sums.jsonl", *rows), "probes": "tasks,state"})
    suspects = result.find("state.suspects")
    assert suspects.figures["agreed"] == 0 and "leaves the reference: token" in suspects.summary
