"""A pytest plug-in that fails a whole run of the suite if some gating check never failed in it.

It listens to the functions that judge evidence, so only a finding that Assay made counts. A check must be
seen to fail if it is declared as a `Check`, or if any test saw it pass. One that only informs does neither,
and need only be seen. Findings made in a subprocess are not heard.
"""

import functools
import importlib
import sys

import pytest

JUDGES = (
    "assay.audit.judging:judge_run",
    "assay.audit.samples:compare_samples",
    "assay.audit.curves.review:review_curve",
    "assay.curves.checks:check_file",
    "assay.curves.checks:compare_curves",
    "assay.curves.recipes.lint:lint_recipe",
)
# A log passes under one id, and fails under the kind of its error.
FAILS_AS = {"log.errors": "log.engine_error"}
# Stored replies cannot show that today's probes still send what brings a fault out.
_STORED_RUNS = "tests/released/"
_PARTIAL_RUN = ("keyword", "deselect", "ignore", "ignore_glob", "lf", "stepwise", "collectonly", "setuponly")


def unproven(declared, spelt_out, heard):
    """The checks that lack a case, each with what it lacks. `heard` has pairs of a check and a status."""
    known = declared | spelt_out
    seen = {(_family(check, known), status) for check, status in heard}
    whole_ids = {check for check in spelt_out if not check.endswith("_")}  # The others only start an id.
    lacking = dict.fromkeys(whole_ids - {check for check, _ in seen}, "no test reaches it")
    for check in declared | {check for check, status in seen if status == "pass"}:
        if (FAILS_AS.get(check, check), "fail") not in seen:
            lacking[check] = "no test makes it fail"
    return dict(sorted(lacking.items()))


def _family(check, known):
    """An id that ends in a name of the user's, such as `tasks.score_mbpp`, is one check under any name."""
    stems = [stem for stem in (f"{one.rstrip('_')}_" for one in known) if check.startswith(stem)]
    return f"{max(stems, key=len)}*" if stems and check not in known else check


def is_whole_suite(config):
    usual = config.getini("addopts")
    whole = {config.rootpath, config.rootpath / "tests"}
    paths = {(config.invocation_params.dir / path).resolve() for path in config.args}
    return (
        paths <= whole
        and config.option.markexpr in ("", *usual)
        and not any(getattr(config.option, name, None) for name in _PARTIAL_RUN)
    )


class CanFail:
    def __init__(self):
        self.heard = set()  # by this process, since its last report
        self.reported = set()  # from the reports of every process
        self.lacking = {}

    def pytest_sessionstart(self):
        for name in JUDGES:
            module, _, function = name.partition(":")
            self._listen_to(getattr(importlib.import_module(module), function))

    def _listen_to(self, judge):
        @functools.wraps(judge)
        def listened(*arguments, **keywords):
            judged = judge(*arguments, **keywords)
            findings = getattr(judged, "findings", judged)
            self.heard |= {(finding.check, finding.status.value) for finding in findings}
            return judged

        for name, module in list(sys.modules.items()):
            if name.startswith("assay.") and vars(module).get(judge.__name__) is judge:
                setattr(module, judge.__name__, listened)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        report = yield
        report.checks_heard = sorted(self.heard)  # xdist carries a report's attributes to the main process.
        self.heard = set()
        return report

    def pytest_runtest_logreport(self, report):
        if not report.nodeid.startswith(_STORED_RUNS):
            self.reported.update(map(tuple, getattr(report, "checks_heard", ())))

    def pytest_sessionfinish(self, session):
        is_worker = hasattr(session.config, "workerinput")
        if is_worker or session.exitstatus != pytest.ExitCode.OK:
            return
        from tests.checks import catalogue

        built_in = {(check, status) for check, status in self.reported if catalogue.is_built_in(check)}
        self.lacking = unproven(catalogue.declared(), catalogue.spelt_out(), built_in)
        if self.lacking:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if self.lacking:
            terminalreporter.section("FAILED: checks that were never seen to fail", red=True)
            for check, lack in self.lacking.items():
                terminalreporter.line(f"{check}: {lack}")
            terminalreporter.line(
                "Add a quick test that audits a faulty server, as those in tests/checks do."
            )
