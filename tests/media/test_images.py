import pytest
from aiohttp import web

from assay import compare, soak
from tests.faults.outcomes import failed, status
from tests.media.servers import colours_of

CHECKS = ("images.seen", "images.answer", "images.order", "images.cached")


def test_a_model_that_sees_passes_every_check(seeing, audit):
    result = audit(seeing().url, "images")
    assert [status(result, check) for check in CHECKS] == ["pass"] * 4


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("blind", "images.seen"),
        ("first-only", "images.seen"),
        ("reversed", "images.order"),
        ("cache-ignores-picture", "images.cached"),
    ],
)
def test_a_fault_fails_its_check(seeing, audit, fault, check):
    assert status(audit(seeing(fault).url, "images"), check) == "fail"


def test_wrong_colours_are_blamed_only_beside_a_baseline(seeing, audit, tmp_path):
    faulty = seeing("channels-swapped").url
    assert status(audit(faulty, "images"), "images.answer") == "info"
    result = compare(seeing().url, faulty, probes="images", out=tmp_path / "both", page=False)
    assert failed(result) == {"images.answer"}


def test_a_server_with_neither_is_sent_nothing(mock, audit):
    server = mock()
    audit(server.url, "completion")
    plain = len(server.bodies)
    result = audit(server.url, "completion,images,adapters")
    assert len(server.bodies) == 2 * plain and "add --images" in result.find("images.judged").summary


@pytest.mark.parametrize(("probe", "size"), [("fuzz", {}), ("load", {"max_in_flight": 4})])
def test_generated_traffic_has_pictures(seeing, audit, probe, size):
    server = seeing()
    audit(server.url, probe, minutes=0.05, **size)
    assert any(map(colours_of, server.bodies))


def test_a_soak_can_leave_pictures_out(seeing, tmp_path):
    server = seeing()
    soak(server.url, requests=40, concurrency=4, skip="images", out=tmp_path / "run", page=False)
    assert len(server.bodies) >= 40 and not any(map(colours_of, server.bodies))


def test_refused_pictures_are_no_pass(mock, audit):
    refusal = {"turn_away": lambda body: web.Response(status=400) if colours_of(body) else None}
    assert status(audit(mock(**refusal).url, "images", images=True), "images.seen") == "inconclusive"
