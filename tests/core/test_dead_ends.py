"""When an audit cannot go on, the message names the true cause, and the evidence can be resumed."""

import errno
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from assay.audit.launch import PORT, launch
from assay.evidence.journal import Journal
from assay.quoting import shell_command
from tests.plans.support import SERVER, rows, write_plan

QUICK = ("--probes", "completion", "--only", "prose-fact")


def dying_server(log):
    return launch([sys.executable, "-S", str(SERVER), PORT, "die=5"], log)


def test_a_crash_shows_the_requests_in_flight_and_the_log_s_end(assay, tmp_path):
    with dying_server(tmp_path / "server.log") as server:
        result = assay(
            "check", server.url, "--probes", "completion", "--server-log", server.log, "--out", "run"
        )
    assert result.exit_code == 2 and "Check the URL" not in result.stderr
    assert "out of memory, or so it seems" in result.stderr
    listed = re.findall(r"^  (completion-\d+) ", result.stderr, re.M)
    stored = map(json.loads, (tmp_path / "run/exchanges.jsonl").read_text().splitlines())
    broken = {exchange["id"] for exchange in stored if exchange.get("error")}
    assert broken & set(listed)
    assert "stopped answering" in json.loads((tmp_path / "run/run.json").read_text())["stopped"]


def test_a_crash_without_a_log_says_how_to_give_one(assay, tmp_path):
    with dying_server(tmp_path / "server.log") as server:
        result = assay("check", server.url, "--probes", "completion")
    assert "In flight when it stopped" in result.stderr and "With --server-log" in result.stderr


def test_a_crashed_cell_names_the_requests_in_flight(assay, tmp_path):
    assay("run", write_plan(tmp_path, {"dies": ["die=5"]}, "probes: completion"), "--out", "out")
    assert re.search(r"code 9, with completion-\d+.* in flight", rows(tmp_path / "out")["dies"]["reason"])


def assay_with_limit(limit, *words):
    """Runs the command in a process of its own, under `limit`, the arguments of `setrlimit`."""
    script = f"from resource import *; setrlimit({limit})\nfrom assay.cli import main; main()"
    command = [sys.executable, "-B", "-c", script, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_low_soft_limit_on_open_files_is_raised(mock, tmp_path):
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("".join(f"Name {number} rivers.\n" for number in range(80)))
    flags = ("--probes", "completion", "--prompts", prompts, "--concurrency", 80, "--out", tmp_path / "run")
    result = assay_with_limit("RLIMIT_NOFILE, (40, getrlimit(RLIMIT_NOFILE)[1])", "check", mock().url, *flags)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_low_hard_limit_on_open_files_is_named_before_any_request(mock, tmp_path):
    server = mock()
    flags = ("--concurrency", 1024, "--out", tmp_path / "run")
    result = assay_with_limit("RLIMIT_NOFILE, (256, 256)", "check", server.url, *flags)
    assert result.returncode == 2 and "only 256" in result.stderr and "ulimit" in result.stderr
    assert server.bodies == []


def disk_full(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_disk_that_is_full_from_the_start_is_named_and_the_folder_resumes(assay, mock, monkeypatch):
    command = ("check", mock().url, *QUICK, "--out", "run")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", disk_full)
        result = assay(*command)
    assert result.exit_code == 2 and "run.json: the disk is full" in result.stderr
    assert assay(*command, "--resume").exit_code == 0


def test_a_disk_that_fills_in_mid_line_costs_only_that_line(assay, mock, monkeypatch):
    command = ("check", mock().url, "--probes", "completion", "--out", "run")
    write = Journal._write

    def fill_once(journal, line):
        if journal.count == 5 and not filled:
            filled.append(journal.path)
            write(journal, line[: len(line) // 2])
            disk_full()
        write(journal, line)

    filled = []
    monkeypatch.setattr(Journal, "_write", fill_once)
    result = assay(*command)
    assert result.exit_code == 2 and "exchanges.jsonl: the disk is full" in result.stderr
    assert assay(*command, "--resume").exit_code == 0


def test_a_folder_that_was_cut_before_its_manifest_resumes(assay, mock, tmp_path):
    (tmp_path / "run").mkdir()
    for name, text in {"exchanges.jsonl": "", "notes.jsonl": "", "run.json.partial": '{"form'}.items():
        (tmp_path / "run" / name).write_text(text)
    assert assay("check", mock().url, *QUICK, "--out", "run", "--resume").exit_code == 0


def test_replies_without_a_manifest_are_not_written_over(assay, mock, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/exchanges.jsonl").write_text("{}\n")
    result = assay("check", mock().url, *QUICK, "--out", "run", "--resume")
    assert result.exit_code == 2 and "not an empty folder" in result.stderr


def test_a_printed_curl_command_holds_the_stored_body_as_valid_json(assay, mock):
    server, note = mock(), "a\u009bb\u202ec\x7f 'é' \U0001f600"
    assay("check", server.url, *QUICK, "--extra-body", json.dumps({"note": note}), "--out", "run")
    printed = assay("replay", "run", "completion-0001", "--curl").stdout
    assert "\u009b" not in printed
    body = json.loads(shlex.split(printed)[-1])
    assert body["note"] == note and body in server.bodies


def test_a_printed_command_gives_a_shell_the_words_that_it_was_made_of():
    words = ["a b", "it's", "two\nlines", "\u009b31m'\\", "$HOME"]
    command = shell_command(["printf", "%s\\0", *words])
    assert command.isprintable()
    assert subprocess.check_output(["bash", "-c", command]).decode().split("\0")[:-1] == words


def test_an_audit_runs_without_the_modules_that_windows_lacks(mock, tmp_path):
    script = "import sys; sys.modules.update(fcntl=None, resource=None)\nfrom assay.cli import main; main()"
    command = [sys.executable, "-c", script, "check", mock().url, *QUICK, "--out", str(tmp_path / "run")]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
