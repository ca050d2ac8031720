import re

import pytest

from assay.cli import cli
from assay.cli.help import GroupedHelp

GROUPED = [name for name in cli.list_commands(None) if isinstance(cli.get_command(None, name), GroupedHelp)]


def flags_in(text):
    return re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)


def test_the_auditing_commands_group_their_help():
    assert {"check", "compare"} <= set(GROUPED)


@pytest.mark.parametrize("name", GROUPED)
def test_help_fits_a_screen_and_help_all_gives_each_flag_once(name, assay):
    brief, whole = assay(name, "--help"), assay(name, "--help-all")
    assert (brief.exit_code, whole.exit_code) == (0, 0)
    assert len(brief.output.splitlines()) <= 60
    assert {"--out", "--minutes", "--help-all"} <= set(flags_in(brief.output))
    params = cli.get_command(None, name).params
    every = [param.opts[-1] for param in params if param.opts[-1].startswith("--") and not param.hidden]
    assert sorted(flags_in(whole.output)) == sorted([*every, "--help"])
