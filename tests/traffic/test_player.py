"""The player, judged by the order of events and by what overlapped."""

import asyncio

import pytest

from assay import Ask, Scenario, Step, Turn
from assay.asks import Tool
from assay.client.in_flight import InFlight
from assay.client.reply import parse
from assay.probes.framework.session import Progress
from assay.records import Breakdown
from assay.traffic import player

WHOLE = "The code is 4711 today."


def beside(exchange):
    return {name.removeprefix("scenario/step/") for name in exchange.beside}


def test_a_closed_loop_of_one_sends_in_order(steered, step, saved, audit, exchanges):
    server = steered()
    sent = exchanges(audit(server, saved(*map(step, "abc"), concurrency=1)))
    assert server.log == [(what, name) for name in "abc" for what in ("start", "end")]
    assert [(one.in_flight, one.beside) for one in sent.values()] == [(0, [])] * 3


def test_a_closed_loop_refills_a_place_while_another_is_still_taken(steered, step, saved, audit, exchanges):
    server = steered()
    result = audit(server, saved(step("a until d"), *map(step, "bcd"), concurrency=2))
    sent = exchanges(result)
    assert (result.verdict, server.peak) == ("pass", 2)
    assert (sent["a"].in_flight, beside(sent["a"]), beside(sent["c"])) == (1, set("bcd"), {"a"})


def test_an_open_loop_waits_for_no_reply(steered, step, saved, audit, exchanges):
    server = steered()
    steps = [step(f"{name} until a b c d e f", at_s=0.01 * place) for place, name in enumerate("fedcba")]
    sent = exchanges(audit(server, saved(*reversed(steps))))
    assert server.peak == 6
    assert {one.in_flight for one in sent.values()} == {5}


def test_offsets_and_not_the_listing_give_the_order():
    class Noting(list):
        async def perform(self, step, ask, watch):
            self.append(step.id)

        def reply_to(self, step_id):
            return None

    ask, started = Ask.chat("x"), Noting()
    steps = (
        Step("first", ask),
        Step("last", ask, after="first", at_s=0.01),
        Step("next", ask, after="first"),
    )
    asyncio.run(player.play(Scenario(steps=steps), started))
    assert started == ["first", "next", "last"]


def test_concurrency_also_holds_back_steps_that_wait(steered, step, saved, audit, exchanges):
    steps = [step("a"), step("b", at_s=0), step("c", after="a", after_tokens=1)]
    assert [one.in_flight for one in exchanges(audit(steered(), saved(*steps, concurrency=1))).values()] == [
        0
    ] * 3


def test_a_step_starts_after_another_has_ended(steered, step, saved, audit, exchanges):
    server = steered()
    sent = exchanges(audit(server, saved(step("a until c"), step("b", after="a"), step("c", at_s=0.02))))
    assert server.log.index(("end", "a")) < server.log.index(("start", "b"))
    assert "a" not in beside(sent["b"])


def test_a_step_starts_at_the_nth_token_of_another_and_no_sooner(steered, step, saved, audit, exchanges):
    server = steered()
    steps = [step("a until c"), step("b", after="a", after_tokens=3), step("c", after="b")]
    sent = exchanges(audit(server, saved(*steps, step("d", after="a", after_tokens=4))))
    assert server.events("start") == list("abcd")
    assert beside(sent["b"]) == {"a"}


@pytest.mark.parametrize("refuses", [None, "a"])
def test_a_token_that_never_comes_is_not_waited_for(steered, step, saved, audit, exchanges, refuses):
    sent = exchanges(audit(steered(refuses=refuses), saved(step("a"), step("b", after="a", after_tokens=99))))
    assert (list(sent), sent["b"].in_flight) == (["a", "b"], 0)


def test_a_conversation_carries_its_replies_and_may_branch(steered, step, saved, audit):
    server = steered()
    later = [step(name, after=after, continues=True) for name, after in ("ba", "cb", "da")]
    audit(server, saved(step("a"), *later))
    contents = {
        name: [turn["content"] for turn in bodies[0]["messages"]] for name, bodies in server.bodies.items()
    }
    assert (contents["c"], contents["d"]) == (["a", WHOLE, "b", WHOLE, "c"], ["a", WHOLE, "d"])


def test_a_tool_s_result_answers_the_call_that_the_server_named(steered, step, saved, audit):
    server = steered(calls=True)
    result = Step("b", Ask.chat([Turn("tool", "b")]), after="a", continues=True)
    audit(server, saved(step("a", {"tools": (Tool("f"),)}), result))
    _, call, answer = server.bodies["b"][0]["messages"]
    assert call["tool_calls"][0]["id"] == answer["tool_call_id"] == "call-7"


@pytest.mark.parametrize("cancel", [{"cancel_after_tokens": 3}, {"cancel_after_s": 1}], ids=str)
def test_a_cancelled_step_hangs_up_and_is_no_failure(steered, step, saved, audit, exchanges, cancel):
    server = steered()
    result = audit(server, saved(step("a until never", **cancel), step("b until a-gone", after="a")))
    assert parse(exchanges(result)["a"]).breakdown is Breakdown.CANCELLED
    assert (server.events("gone"), server.events("end"), result.verdict) == (["a"], ["b"], "pass")


def test_a_conversation_goes_on_from_what_came_before_the_cancellation(steered, step, saved, audit):
    server = steered()
    audit(server, saved(step("a until never", cancel_after_tokens=3), step("b", after="a", continues=True)))
    assert server.bodies["b"][0]["messages"][1]["content"] == "The code is"


def test_a_reply_that_ends_before_its_cancellation_is_whole(steered, step, saved, audit, exchanges):
    steps = [step("a", cancel_after_tokens=99), step("b", cancel_after_s=1000)]
    replies = map(parse, exchanges(audit(steered(), saved(*steps))).values())
    assert [(reply.failure, reply.answer) for reply in replies] == [(None, WHOLE)] * 2


def test_max_in_flight_caps_an_open_loop(steered, step, saved, audit, exchanges):
    server = steered()
    steps = [step("a until f"), *map(step, "bcde"), step("f", after="a", after_tokens=1)]
    result = audit(server, saved(*steps), max_in_flight=2)
    assert (result.verdict, server.peak, len(server.events("end"))) == ("pass", 2, 6)
    assert {one.in_flight for one in exchanges(result).values()} == {1}


def test_resuming_sends_only_what_is_missing(steered, step, saved, audit, tmp_path):
    class Interrupting(Progress):
        def exchange(self):
            if server.events("end") == ["a", "b"]:
                raise InterruptedError

    server, out = steered(), tmp_path / "run"
    later = [step("c", after="b", continues=True), step("d", after="c", after_tokens=1)]
    file = saved(step("a"), step("b", after="a", continues=True), *later)
    with pytest.raises(InterruptedError):
        audit(server, file, out=out, progress=Interrupting())
    assert audit(server, file, out=out, resume=True).verdict == "pass"
    assert sorted(server.events("start")) == list("abcd")
    assert [turn["content"] for turn in server.bodies["c"][0]["messages"]] == ["a", WHOLE, "b", WHOLE, "c"]


def test_resuming_does_not_wait_again_for_offsets_that_have_passed():
    class HalfPlayed(list):
        async def perform(self, step, ask, watch):
            self.append(step.id)

        def reply_to(self, step_id):
            return step_id == "stored" or None

    ask, server = Ask.chat("x"), HalfPlayed()
    steps = (Step("stored", ask, at_s=100_000), Step("missing", ask, at_s=100_000.01))
    asyncio.run(asyncio.wait_for(player.play(Scenario(steps=steps), server), 60))
    assert "missing" in server


def test_in_flight_counts_neighbours_at_once_and_names_only_the_first():
    flight = InFlight()
    with flight.joined("long") as long:
        for number in range(40):
            with flight.joined(str(number)) as short:
                pass
    assert (long.most, long.names) == (1, [str(number) for number in range(16)])
    assert (short.most, short.names) == (1, ["long"])
