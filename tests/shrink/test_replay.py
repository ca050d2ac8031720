"""`replay --judge` exits 1 while a run's failure repeats, and never passes what it cannot tell."""

import shlex

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "probe", "check"),
    [
        ("stop-overrun", "stream", "stream.stop"),
        ("tool-value-altered", "tools", "tools.values"),
        ("responses-cut-completed", "routes", "routes.ending"),
        ("messages-cache-counted-twice", "routes", "routes.usage"),
    ],
)
def test_the_printed_command_tells_a_faulty_server_from_a_mended_one(
    assay, serve, audit, fault, probe, check
):
    faulty = serve(draft="ngram", fault=fault)
    words = shlex.split(audit(faulty, probe).find(check).reproduce)[1:-1]
    done = [assay(*words, url, "--judge") for url in (faulty, serve(draft="ngram"))]
    assert [one.exit_code for one in done] == [1, 0], done[0].output + done[1].output


def test_a_failure_that_only_its_probe_can_tell_names_that_audit(assay, serve, audit):
    result = audit(serve(fault="seed-ignored"), "sampling", require="sampling.seed")
    done = assay(*shlex.split(result.find("sampling.seed").reproduce)[1:], "--judge")
    assert done.exit_code == 2 and "--probes sampling" in done.stderr


def test_a_lost_turn_is_never_taken_for_mended_on_a_server_that_hides_its_prompt(
    assay, serve, plain_openai, audit
):
    result = audit(plain_openai(serve(fault="history-rewritten")), "template")
    assert assay(*shlex.split(result.find("template.history").reproduce)[1:], "--judge").exit_code in (1, 2)
