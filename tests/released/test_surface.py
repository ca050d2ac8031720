"""Released flags, Python names, routes, ids and plug-ins keep working."""

import runpy
import shutil
import subprocess
import sys
from collections import Counter

import click
import pytest

import assay as api
from tests.released import surface
from tests.released.stored import RELEASE, read

RELEASED = read(RELEASE / "surface.json")
PLUG_IN = RELEASE / "limit_probe.py"


def breaks(old, new):
    """Why a call that fitted the `old` parameters may not fit the `new` ones."""
    before, after = ([parameter.split() for parameter in listed] for listed in (old, new))
    kinds = {kind for _, kind, *_ in after}
    by_name = {name: (place, kind, default) for place, (name, kind, *default) in enumerate(after)}
    for place, (name, kind, *default) in enumerate(before):
        if kind.startswith("VAR_"):
            if kind not in kinds:
                yield f"*{name} is gone"
        elif name not in by_name:
            if kind != "KEYWORD_ONLY" or "VAR_KEYWORD" not in kinds:
                yield f"{name} is gone"
        elif kind != "KEYWORD_ONLY" and by_name[name][:2] != (place, kind):
            yield f"{name} has moved"
        elif default and not by_name[name][2]:
            yield f"{name} has lost its default"
    known = {name for name, *_ in before}
    for name, kind, *default in after:
        if name not in known and not default and not kind.startswith("VAR_"):
            yield f"{name} is new, and has no default"


@pytest.mark.parametrize(
    ("changed", "reasons"),
    [
        (lambda url, out=None, more=1, *, page=True, extra=2: 0, []),
        (lambda url, out=None, **rest: 0, []),
        (lambda address, out=None, *, page=True: 0, ["url is gone", "address is new, and has no default"]),
        (lambda url, more=1, out=None, *, page=True: 0, ["out has moved"]),
        (lambda url, *, out=None, page=True: 0, ["out has moved"]),
        (lambda url, out, *, page=True: 0, ["out has lost its default"]),
    ],
)
def test_a_broken_signature_is_told_from_an_extended_one(changed, reasons):
    old = surface.parameters_of(lambda url, out=None, *, page=True: 0)
    assert list(breaks(old, surface.parameters_of(changed))) == reasons


def test_every_public_name_imports_and_takes_its_old_arguments():
    broken = {}
    for name, parameters in RELEASED["python"].items():
        try:
            found = surface.resolve(name)
        except (ImportError, AttributeError) as error:
            broken[name] = [str(error)]
            continue
        if parameters is not None and (reasons := list(breaks(parameters, surface.parameters_of(found)))):
            broken[name] = reasons
    assert broken == {}


@pytest.mark.parametrize("path", RELEASED["required"])
def test_every_flag_still_parses(path):
    command = dict(surface.commands())[path]
    today = surface.flags_of(command)
    for name, old in RELEASED["flags"].items():
        owner, _, flag = name.rpartition(" ")
        if owner != path:
            continue
        context = click.Context(command)
        words = [flag, "1"] if old.get("takes_value") else [flag]
        given, left_over, _ = command.make_parser(context).parse_args(words)
        assert not left_over and given, name
        assert today[flag].get("takes_value") == old.get("takes_value"), name
        assert all(today[flag].get(trait) == old[trait] for trait in old.keys() & {"repeats", "variable"}), (
            name
        )
        [option] = (param for param in command.params if flag in (*param.opts, *param.secondary_opts))
        for choice in old.get("choices", ()):
            option.type.convert(choice, option, context)
    assert not Counter(surface.required_of(command)) - Counter(RELEASED["required"][path])


def test_every_probe_fault_route_and_check_keeps_its_name():
    today = surface.identifiers()
    gone = {kind: set(names) - set(today[kind]) for kind, names in RELEASED["identifiers"].items()}
    assert gone == {kind: set() for kind in gone}


def test_the_plug_in_example_passes_a_healthy_server_and_fails_a_faulty_one(serve, plain_openai, tmp_path):
    def one_more(body):
        body["max_tokens"] += 1

    probe, url = runpy.run_path(PLUG_IN)["PROBE"], serve()
    for status, target in {"pass": url, "fail": plain_openai(url, request=one_more)}.items():
        result = api.check(target, custom=[probe], out=tmp_path / status, page=False)
        assert result.find("limit.obeyed").status == status


def test_the_plug_in_example_is_found_by_its_entry_point_and_gets_its_flag(mock, tmp_path):
    shutil.copy(PLUG_IN, tmp_path)
    metadata = tmp_path / "limit_probe-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: limit-probe\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[assay.probes]\nlimit = limit_probe:PROBE\n")
    words = ["check", mock().url, "--probes", "limit", "--limit-cases", "7", "--out", "run"]
    subprocess.run([sys.executable, "-m", "assay", *words], cwd=tmp_path, check=True)
    [finding] = (f for f in read(tmp_path / "run/verdict.json")["findings"] if f["check"] == "limit.obeyed")
    assert (finding["status"], finding["figures"]["cases"]) == ("pass", 7)
