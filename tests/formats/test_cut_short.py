"""A probe that is cut between two requests passes nothing that the later one would have failed."""

from assay import Status
from assay.audit.judging import judge_run
from assay.evidence.manifest import Cut
from assay.evidence.run import Run
from tests.formats.test_unlisted_faults import dropping, editing


def judged_before(result, key):
    """As if the run had ended just before the request `key`."""
    with Run.open(result.run) as run:
        [probe] = run.manifest.probes
        run.manifest.arms["candidate"].cut[probe] = Cut.MINUTES
        spans = run.exchanges._spans[probe, "candidate"]
        for later in list(spans)[list(spans).index(key) :]:
            del spans[later]
        return judge_run(run)


def test_a_suspect_stream_that_was_not_repeated_is_undecided(disguised, audit):
    result = audit(disguised(**editing("content", lambda text: text.replace("界", "?"), True)), "stream")
    assert result.find("stream.text").status is Status.FAIL
    assert judged_before(result, "text/forced~control1").find("stream.text").status is Status.INCONCLUSIVE


def test_one_level_of_effort_shows_nothing(disguised, audit):
    result = audit(disguised(), "reasoning")
    assert judged_before(result, "effort/high/whole").find("reasoning.effort").figures["skipped"] == 1


def test_answers_are_judged_before_any_puzzle(disguised, audit):
    result = judged_before(audit(disguised(), "reasoning"), "puzzle")
    assert result.find("reasoning.answer").status is Status.PASS


def test_a_control_is_not_judged_by_its_first_value(disguised, audit):
    result = audit(disguised(**dropping("reasoning_effort")), "template", reasoning_effort="low")
    cut = judged_before(result, 'control/reasoning_effort="low"')
    assert cut.find("template.controls").status is Status.SKIPPED
