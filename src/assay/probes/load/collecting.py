"""The procedure: lone requests, the load stage by stage, lone requests again, and then the suspects."""

import contextlib

from assay.client.transfer import CannotConnect
from assay.probes.framework import Arm, Session, cold_scores
from assay.probes.load import agreement, fresh_tries, lone_requests
from assay.probes.load.circumstances import reproducer, surroundings
from assay.probes.load.examination import control_key, proof_nats, rescore, send_alone
from assay.probes.load.executors import Executor, open_executor
from assay.probes.load.ledger import Ledger, Row
from assay.probes.load.options import Options
from assay.probes.load.playing import Playing
from assay.probes.load.setting_up import TRACE, Source, has_own_prompts, set_up, trace_facts
from assay.probes.load.survey import Survey
from assay.scenariofile import write_scenario
from assay.traffic.load import Traffic
from assay.traffic.trace_replay import TraceReplay

LOST = "lost"  # a note: why the server could no longer be reached
ENDED = "ended"  # a note: every request of the load came to an end
_ENOUGH_PROOFS = 20  # More would add nothing, unless a baseline's are to be counted against them.


def scenario_name(arm: str) -> str:
    return f"load-{arm}.scenario.json"


async def collect(session: Session[Options]) -> None:
    """One arm after the other, since two may share a machine."""
    options = session.options
    if not session.arms:
        return
    with open_executor(options) if options.has_workers else contextlib.nullcontext() as executor:
        await cold_scores.prepare(session)
        sources = await set_up(session)
        for arm in session.arms:
            await lone_requests.before(session, arm, sources[arm.name].agents())
            try:
                async with session.uninterrupted() if options.is_soak else contextlib.nullcontext():
                    await _collect_from(arm, sources[arm.name], executor)
            except CannotConnect as error:
                if error.url != arm.url:
                    raise
                arm.note(LOST, error.reason)
    if has_own_prompts(session.settings.prompts, options):
        await agreement.collect(session)


async def _collect_from(arm: Arm, source: Source, executor: Executor | None) -> None:
    session, stages, traffic, ledger = source.session, source.setup.stages, source.traffic(), Ledger(arm)
    if isinstance(traffic, TraceReplay):
        _note_trace(arm, source, traffic)
    playing = Playing(session, arm, ledger, traffic, stages, executor)
    for place, stage in enumerate(stages):
        if session.options.is_soak:
            session.progress.probe(f"{arm.name}, {stage.name}", place + 1, len(stages) + 1)
        await playing.play(place)
        if ledger.hung:
            return
    arm.note(ENDED, True)
    if session.options.is_soak:
        session.progress.probe(f"{arm.name}, examining suspects", len(stages) + 1, len(stages) + 1)
    await lone_requests.after(session, arm)
    await _examine(session, arm)
    await _follow_up(arm, source, traffic)


def _note_trace(arm: Arm, source: Source, traffic: TraceReplay) -> None:
    facts = trace_facts(traffic, source.setup.stages, source.session.options.length_scale)
    arm.note(TRACE, facts)
    if facts.too_long:
        source.session.say(facts.warning)


async def _examine(session: Session[Options], arm: Arm) -> None:
    survey, proofs = Survey(session.view, arm.view), 0
    reference = arm if survey.reference is arm.view else session.reference or arm
    for row in survey.chosen:
        reply = arm.view.reply(row.key)
        if reply is None or (proofs >= _ENOUGH_PROOFS and session.view.baseline is None):
            continue
        control = await send_alone(arm, control_key(reply), reply, str(session.fresh(control_key(reply))))
        if control.ok:
            await rescore(arm, reference, reply, control)
        proofs += survey.case(row).examined.nats >= proof_nats(arm.view)


async def _follow_up(arm: Arm, source: Source, traffic: Traffic) -> None:
    """Saves a reproducer, looks for replicas, and confirms what is not proven."""
    survey = Survey(source.session.view, arm.view)
    wrong: list[Row] = [case.row for case in (*survey.proven, *survey.doubtful)]
    if worst := next(iter([*survey.leaks, *wrong]), None):
        scenario = reproducer(surroundings(arm.view, worst, traffic), worst)
        write_scenario(scenario, source.session.view.folder / scenario_name(arm.name))
    if wrong and (reply := arm.view.reply(wrong[0].key)):
        await lone_requests.repeat(source.session, arm, lone_requests.SUSPECT, reply)
    if wrong and traffic.has_answers and not survey.proven:
        await fresh_tries.send(arm, source, wrong[0])
