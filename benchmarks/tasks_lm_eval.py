"""Runs lm-evaluation-harness's gsm8k and Assay's gsm8k-lm-eval on one server, and compares them row by row.

    python -m venv /tmp/lm-eval && /tmp/lm-eval/bin/pip install 'lm-eval[api]==0.4.13'
    python benchmarks/tasks_lm_eval.py /tmp/lm-eval --data DIR [--limit 100] [--chat] [--url URL]

DIR holds GSM8K's test.jsonl and train.jsonl. Without --url, the server is a stand-in whose reply is a
function of the prompt, and is often awkward for the filters. It exits with 1 if any row differs.
"""

import argparse
import contextlib
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from assay.suites.catalog import load_suite
from assay.suites.folders import find_file
from assay.suites.lm_eval_gsm8k import FLEXIBLE, STRICT, extract

ENDINGS = (
    *["\n#### {n}"] * 6,
    *(
        "\n#### {n}.",
        "\n#### {n:,}",
        "\n#### ${n}",
        "\n#### {n}.00",
        "\n####{n}",
        "\n#### -{n}",
        "\n#### {m}",
    ),
    *("\n#### {n}\n#### {m}", "\n#### {m}\nNo, {n}", "\n#### {n} or so...", " It is ${n:,}.", " It is {n}%"),
    *(" So {n}, I think.", " So {n}..", " \\boxed{{{n}}}", " 3-{n}", " {n}/1", " I cannot say"),
)
SETTINGS = ("max_tokens", "temperature", "stop", "seed")


@contextlib.contextmanager
def stand_in(data, bodies):
    answers = {task.problem: int(task.check.answer) for task in load_suite("gsm8k-lm-eval", [data]).tasks}

    class Handler(BaseHTTPRequestHandler):
        protocol_version, wbufsize = "HTTP/1.1", -1

        def do_GET(self):
            self.send(200 if self.path == "/v1/models" else 404, {"data": [{"id": "model"}]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            asked = body.get("prompt") or body.get("messages", [{}])[-1].get("content", "")
            number = answers.get(asked.rpartition("Question: ")[2].removesuffix("\nAnswer:"))
            text = "Paris."
            if number is not None:
                bodies.append(body)
                ending = random.Random(asked).choice(ENDINGS).format(n=number, m=number + 1)
                text = f" First take what is given, then work out each step in turn, as above.{ending}"
            said = {"text": text} if "prompt" in body else {"message": {"role": "assistant", "content": text}}
            usage = {"prompt_tokens": 900, "completion_tokens": 1, "total_tokens": 901}
            if body.get("stream"):
                said = {"delta": said["message"]}
            reply = {"choices": [{"index": 0, "finish_reason": "stop", **said}], "usage": usage}
            reply |= {"id": "reply", "object": "chat.completion.chunk"} if body.get("stream") else {}
            self.send(200, reply, body.get("stream"))

        def send(self, status, reply, streamed=False):
            text = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n" if streamed else json.dumps(reply)
            self.send_response(status)
            self.send_header("content-type", "text/event-stream" if streamed else "application/json")
            self.send_header("content-length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def cpu_s_of(command, verdicts=(0,), **environment):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode not in verdicts:
        sys.exit(done.stdout + done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run_theirs(given, url):
    """Its own task file, with only the place of the data changed."""
    original = next(given.venv.glob("lib/*/site-packages/lm_eval/tasks/gsm8k/gsm8k.yaml"))
    files = {split: str(find_file(given.data.resolve(), split)) for split in ("train", "test")}
    task = {"include": str(original), "dataset_path": "json", "dataset_name": None}
    (given.out / "gsm8k.yaml").write_text(json.dumps(task | {"dataset_kwargs": {"data_files": files}}))
    kind, route = ("local-chat-completions", "chat/") if given.chat else ("local-completions", "")
    model = f"model=model,base_url={url}/v1/{route}completions,num_concurrent={given.concurrency}"
    command = [given.venv / "bin" / "lm_eval", "--model", kind, "--tasks", given.out / "gsm8k.yaml"]
    command += ["--model_args", f"{model},tokenizer_backend=none,tokenized_requests=False,timeout=3600"]
    command += ["--limit", given.limit, "--log_samples", "--output_path", given.out / "lm-eval"]
    command += ["--apply_chat_template"] if given.chat else []
    cpu_s = cpu_s_of(command, HF_HUB_OFFLINE="1", HF_DATASETS_CACHE=str(given.out / "datasets"))
    rows = {}
    for line in next((given.out / "lm-eval").rglob("samples_*.jsonl")).open():
        row = json.loads(line)
        prompt = row["arguments"]["gen_args_0"]["arg_0"]
        prompt = json.loads(prompt[0]) if given.chat else prompt
        rows.setdefault(row["doc_id"], {"prompt": prompt, "reply": row["resps"][0][0]})
        rows[row["doc_id"]][row["filter"]] = bool(row["exact_match"])
        rows[row["doc_id"]][f"{row['filter']} answer"] = row["filtered_resps"][0].replace("[invalid]", "")
    return cpu_s, rows


def run_ours(given, url):
    suite, run = "gsm8k-lm-eval-chat" if given.chat else "gsm8k-lm-eval", given.out / "assay"
    command = [sys.executable, "-m", "assay", "check", url, "--probes", "tasks", "--suite", suite]
    command += [
        "--data",
        given.data,
        "--limit",
        given.limit,
        "--concurrency",
        given.concurrency,
        "--out",
        run,
    ]
    cpu_s = cpu_s_of(command, verdicts=(0, 1, 3))
    notes = {note["key"]: note["value"] for note in map(json.loads, (run / "notes.jsonl").open())}
    rows = {}
    for exchange in map(json.loads, (run / "exchanges.jsonl").open()):
        if exchange["probe"] == "tasks":
            body, choice = exchange["request"]["body"], json.loads(exchange["raw"])["choices"][0]
            reply = choice["message"]["content"] if given.chat else choice["text"]
            row = {"prompt": body.get("prompt") or body["messages"], "reply": reply}
            row |= {f"{name} answer": number for name, number in extract(reply).items()}
            rows[int(exchange["key"].split("/")[2])] = row | notes[exchange["key"]]["grades"]["filters"]
    return cpu_s, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("venv", type=Path, help="the environment that has lm-eval")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--limit", type=int, default=1319)
    parser.add_argument("--concurrency", type=int, default=1)
    parser.add_argument("--chat", action="store_true")
    parser.add_argument("--url", help="a deterministic server, such as llama-server -np 1 --no-cache-prompt")
    parser.add_argument("--out", type=Path, help="a new folder, in which to keep both tools' output")
    given, bodies = parser.parse_args(), []
    with contextlib.ExitStack() as stack:
        given.out = (given.out or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        given.out.mkdir(exist_ok=True)
        url = given.url or stack.enter_context(stand_in(given.data, bodies))
        (their_cpu_s, theirs), (our_cpu_s, ours) = run_theirs(given, url), run_ours(given, url)
    for field in ("prompt", "reply", f"{STRICT} answer", f"{FLEXIBLE} answer", STRICT, FLEXIBLE):
        same = sum(row[field] == ours[number][field] for number, row in theirs.items())
        filled = [row[field] for row in theirs.values() if row[field]]
        kind = "right" if field in (STRICT, FLEXIBLE) else f"not empty, {len(set(map(str, filled)))} distinct"
        print(f"{field}: equal on {same} of {len(theirs)} rows; {len(filled)} {kind}")
    settings = {
        str([float(v) if isinstance(v, int) else v for v in map(body.get, SETTINGS)]) for body in bodies
    }
    if bodies:
        print(f"{', '.join(SETTINGS)} in both tools' requests: {' and '.join(settings)}")
    print(f"client CPU: Assay {our_cpu_s:.1f} s, lm-eval {their_cpu_s:.1f} s ({our_cpu_s / their_cpu_s:.2f})")
    sys.exit(ours != theirs or len(settings) > 1)


if __name__ == "__main__":
    main()
