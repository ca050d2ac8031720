"""Records the archives in 2055c68/ with that commit's own code. Run it in a checkout of that commit:

    PYTHONPATH=$PWD/src:$PWD python PATH/TO/tests/released/record.py [NAME...]

An archive that exists is never replaced. Those of llama.cpp need llama-server and ASSAY_TEST_GGUF.
"""

import contextlib
import json
import lzma
import os
import platform
import re
import shutil
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path
from urllib.request import urlopen

from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

import assay
from assay.audit.launch import PORT, launch
from assay.cli import cli
from assay.engine.api import logprobs
from assay.engine.api.server import in_background
from assay.engine.assembly import assemble, load
from assay.engine.config import EngineConfig
from assay.probes.acceptance.collect import EASY_CODE
from assay.probes.framework import corpus
from assay.probes.framework.documents import notebook
from assay.probes.framework.session import Progress
from benchmarks.detection_cases import CASES
from tests.drafters import tiny
from tests.engine.toys import BYTES, write_checkpoint
from tests.formats.proxy import Proxy
from tests.support.mock_server import Behaviour, Mock, serve_app

ARCHIVES = Path(__file__).resolve().with_name("2055c68")
SERVERS = contextlib.ExitStack()
DISTRIBUTION_TOKENS = 300  # The default would store a megabyte of logprobs.
# The first takes a long run, and the comparisons have the other two.
LEFT_OUT = ("spec-biased-sampling", "degenerate-repeat", "tool-value-altered")
PLAN = """\
axes:
  kind:
    plain: []
    ngram: [--draft, ngram]
    faulty: [--fault, double-bos]
arms:
  engine:
    command: python -m assay serve scripted-plain --port {port} {kind}
baseline: kind=plain
probes: [template, speed]
input_tokens: 64
output_tokens: 16
"""
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOOL_TEMPLATE = (
    "{% if tools %}<|im_start|>system\nCall these tools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
) + CHAT_TEMPLATE.replace(
    "{{ turn.content }}",
    "{{ turn.content or '' }}{% for call in turn.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\n'
    "</tool_call>{% endfor %}",
)


def engine(model="scripted-plain", draft=None, fault=None):
    config = EngineConfig(model, draft=draft, fault=fault)
    return SERVERS.enter_context(in_background(assemble(config, load(config))))


def plain_openai(url, **hooks):
    return SERVERS.enter_context(serve_app(Proxy(url, **hooks).app()))


def mock(**behaviour):
    return SERVERS.enter_context(serve_app(Mock(Behaviour(**behaviour)).app()))


def check(url, out="run", **settings):
    return assay.check(url, out=out, page=False, **settings)


def compare(baseline, candidate, **settings):
    return assay.compare(baseline, candidate, out="run", page=False, **settings)


def command(*words):
    outcome = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert outcome.exit_code != 2, outcome.output
    return outcome.stdout


def planted(case):
    check(engine(case.model, case.draft, case.fault), probes=case.probes)


def compare_healthy():
    Path("text.txt").write_text(notebook(1, 60))
    compare(
        engine(),
        engine(draft="scripted-plain-draft"),
        probes="completion,speed,acceptance,distribution,perplexity,context",
        data="text.txt",
        segments=2,
        segment_tokens=64,
        context_tokens=1200,
        input_tokens=128,
        output_tokens=32,
        distribution_tokens=DISTRIBUTION_TOKENS,
    )
    Path("close.json").write_text(command("judge", "run", "--expect", "close", "--json"))


def compare_saved():
    check(engine(), "baseline", probes="tools")
    compare("baseline", engine(fault="tool-value-altered"))


def compare_pre_existing():
    compare(*(engine(draft="ngram", fault="stop-overrun") for _ in range(2)), probes="stream")


def broken_code():
    """Code that parses only when it is not streamed."""

    def say(body):
        return ["```python\n", "def one(:" if body.get("stream") else "def one():", "\n    return 1\n```"]

    check(mock(say=say), probes="completion")


def doubler(wrong):
    def say(body):
        asked = re.search(r"Double (\d+)", body["messages"][-1]["content"])
        return ["####", f" {2 * int(asked[1]) + (int(asked[1]) in wrong)}"] if asked else None

    return mock(say=say, draft_tokens=3)


def tasks(wrong, **settings):
    rows = (json.dumps({"prompt": f"Double {number}.", "number": 2 * number}) for number in range(16))
    Path("doubles.jsonl").write_text("\n".join(rows) + "\n")
    compare(doubler(()), doubler(wrong), probes="tasks", suite="doubles.jsonl", seeds="1,2", **settings)


def server_log():
    Path("server.log").write_text('Traceback (most recent call last):\n  File "a.py"\nKeyError: 1\n')
    url = mock(fault="empty", refuses="top_k")
    check(url, probes="completion", server_log="server.log", waive="completion.answer=known")


def sealed():
    assay.check(engine(fault="double-bos"), out="run", probes="completion,template")
    shutil.copytree("run", "signed")
    assay.seal_folder("run")
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    Path("key.pem").write_bytes(private)
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    Path("key.pub").write_bytes(public)
    assay.seal_folder("signed", "key.pem")
    Path("key.pem").unlink()


class Interrupt(Progress):
    """Ends the run after the tenth exchange of the second probe."""

    number = exchanges = 0

    def probe(self, name, number, total):
        self.number, self.exchanges = number, 0

    def exchange(self):
        self.exchanges += 1
        if (self.number, self.exchanges) == (2, 10):
            raise InterruptedError


def unfinished():
    url, probes = plain_openai(engine(fault="tool-value-altered")), "completion,stream,tools"
    with contextlib.suppress(InterruptedError):
        check(url, probes=probes, progress=Interrupt())
    Path("run/verdict.json").write_text(command("judge", "run", "--json"))
    shutil.copytree("run", "resumed")
    check(url, "resumed", probes=probes, resume=True)


def plan():
    Path("plan.yaml").write_text(PLAN)
    command("run", "plan.yaml", "--out", "matrix")


def curve():
    Path("prompts.txt").write_text("Count to ten.\nName a bird.\nDescribe a harbour.\n")
    server = "python -m assay serve scripted --port {port} --draft scripted-draft --draft-tokens {k}"
    flags = "--draft-tokens 1,3 --prompts prompts.txt --max-tokens 96 --out curve"
    command("curve", "collect", *flags.split(), "--", *server.split())
    Path("checked.json").write_text(command("curve", "check", "curve/curve.yaml", "--json"))


def drafters():
    def narrow(config, tensors):
        tensors["lm_head.weight"] /= 8
        tensors["lm_head.weight"][BYTES.encode("abcdef")] *= 8

    sizes = {"num_hidden_layers": 6, "hidden_size": 16, "intermediate_size": 16}
    tiny.edited(write_checkpoint(Path("random"), **sizes), Path("target"), narrow)
    shutil.rmtree("random")
    request = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "max_tokens": 32}
    served = {}
    for method in tiny.METHODS:
        trained = tiny.train_tiny("target", Path(method), "--method", method, "--corpus", "corpus")
        assert trained.exit_code == 0, trained.output
        if method != "mtp":  # One drafter that can be trained further is enough.
            Path(method, "training.pt").unlink()
        url = SERVERS.enter_context(in_background(tiny.engine_for("target", method)))
        with urlopen(f"{url}/v1/chat/completions", json.dumps(request).encode()) as reply:
            served[method] = json.load(reply)
    Path("served.json").write_text(json.dumps({"request": request, "replies": served}))


def llama_cpp(probes, template, tokens):
    """The model is linked into the folder and gets a template of our own, as the server reports both."""
    model = Path("SmolLM2-135M-Instruct-Q8_0.gguf")
    model.symlink_to(Path(os.environ["ASSAY_TEST_GGUF"], model))
    server = ["llama-server", "-m", str(model), "--host", "127.0.0.1", "--port", PORT, "--jinja", "--metrics"]
    server += ["-t", "1", "-c", "1536", "-np", "1", "--chat-template", template]
    with launch(server, Path("server.log")) as started:
        check(started.url, probes=probes, max_tokens=tokens)
    model.unlink()
    Path("server.log").unlink()


RECORDINGS = {
    "healthy": lambda: check(
        engine("scripted", "scripted-draft"), distribution_tokens=DISTRIBUTION_TOKENS, context_tokens=2300
    ),
    "weak-model": lambda: check(engine("scripted-weak", "ngram"), probes="stream,structured,tools,context"),
    **{f"fault-{case.fault}": partial(planted, case) for case in CASES if case.fault not in LEFT_OUT},
    "no-token-ids": lambda: check(
        plain_openai(engine("scripted", "ngram", "stream-text-loss")), probes="stream"
    ),
    "broken-code": broken_code,
    "server-log": server_log,
    "compare-healthy": compare_healthy,
    "compare-saved": compare_saved,
    "compare-pre-existing": compare_pre_existing,
    "compare-degenerate": lambda: compare(engine(), engine(fault="degenerate-repeat"), probes="completion"),
    "tasks-starter": lambda: check(engine(), probes="tasks", suite="starter", limit=4, max_tokens=256),
    "tasks-claim": partial(tasks, (), margin=25),
    "tasks-drop": partial(tasks, range(10)),
    "sealed": sealed,
    "unfinished": unfinished,
    "plan": plan,
    "curve": curve,
    "drafters": drafters,
    "llama-cpp": partial(llama_cpp, "template,stream,structured,sampling,cache,context", CHAT_TEMPLATE, 96),
    "llama-cpp-tools": partial(llama_cpp, "tools", TOOL_TEMPLATE, 320),
}


def pack(folder, archive):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    local = (folder, Path.home(), sys.prefix, Path(assay.__file__).parent, f"{tempfile.gettempdir()}/")
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes().replace(f"{folder}/".encode(), b"")
        assert not [name for name in local if str(name).encode() in content], f"{path} names a local path"
        path.write_bytes(content)
    with tarfile.open(archive, "w:xz", preset=6 | lzma.PRESET_EXTREME) as packed:
        for path in sorted(folder.iterdir()):
            packed.add(path, path.name, filter=anonymous)


def round_logprobs():
    """Sixteen digits do not compress, so the engine gives two decimals for a prompt and three for a reply."""
    ranked, chat = logprobs._Ranked, logprobs.Spelling.chat
    logprobs._Ranked = lambda logprob, *rest: ranked(round(logprob, 2), *rest)
    logprobs.Spelling.chat = lambda *given: json.loads(
        json.dumps(chat(*given)), parse_float=lambda text: round(float(text), 3)
    )


def main(names):
    # Speed prompts quote Python's documentation and library, which are not ours to store.
    corpus._prose = lambda: notebook(1, 40) + notebook(2, 40, order=1)
    corpus._code = lambda: f"{EASY_CODE}\n" * 3
    round_logprobs()
    platform.node = lambda: "node"
    ARCHIVES.mkdir(exist_ok=True)
    for name in names or RECORDINGS:
        archive = ARCHIVES / f"{name}.tar.xz"
        if not archive.exists():
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                with SERVERS:
                    RECORDINGS[name]()
                pack(Path(folder), archive)
            print(f"{name}: {archive.stat().st_size:,} bytes", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
