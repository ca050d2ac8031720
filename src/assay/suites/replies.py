"""From a server's reply to the text that is graded, or to a grade where there is nothing to check."""

from dataclasses import replace

from assay.records import Ending, Reply
from assay.suites import calls
from assay.suites.extract import extract_code
from assay.suites.tasks import Calls, Grade, Grades, Outcome, Task


def unfinished(reply: Reply, has_tools: bool) -> Grade | None:
    """The grade of a reply that has no finished, visible answer."""
    if not reply.ok:
        return Grade(Outcome.ERROR, f"the request failed: {reply.failure}")
    if reply.ending is Ending.LIMIT:
        where = " inside its reasoning" if reply.reasoning_closed is False else ""
        return Grade(Outcome.OUT_OF_BUDGET, f"the reply ran out of budget{where}")
    if has_tools and reply.tool_calls and reply.ending in (Ending.STOP, Ending.TOOL_CALLS):
        return None
    if reply.ending is not Ending.STOP:
        return Grade(Outcome.ERROR, f"the reply ended with finish reason {reply.finish_reason!r}")
    if reply.reasoning_closed is False or not reply.answer.strip():
        return Grade(Outcome.WRONG, "the reply stopped with no visible answer")
    return None


def gradable(task: Task, reply: Reply) -> str | Grade:
    problem = unfinished(reply, bool(task.tools))
    if problem and (task.recipe is None or not reply.ok):
        return problem
    if isinstance(task.check, Calls):
        return calls.as_text(calls.of_reply(reply.tool_calls))
    if reply.tool_calls:
        return Grade(Outcome.WRONG, "the reply calls a tool, where an answer was expected")
    if task.recipe:
        return reply.content  # A harness reads the field as it came, inline reasoning included.
    return extract_code(task, reply.answer) if task.wants_code else reply.answer


def explained(grades: Grades, problem: Grade | None, lost_call: str | None) -> Grades:
    """A wrong answer takes the outcome of what spoilt it: a lost call, or else the reply's ending."""
    if grades.base.passed:
        return grades
    if lost_call:
        return replace(grades, base=Grade(Outcome.CALL_LOST, lost_call))
    return replace(grades, base=problem or grades.base)
