"""A mock that starts in a few hundredths of a second, so that a test can afford one for each cell.

Arguments: PORT, then NAME=VALUE words. `k` drafts, `empty` answers blankly, `thinks` obeys enable_thinking,
`die=N` exits at request N, `hold=FILE` hangs at request 5 unless FILE exists, `say` is logged, `guest` counts
someone else's drafts, `quiet` leaves out per-request figures, and `bare` leaves out the counters.
`blab` logs an error that holds the key of its --api-key flag, and the variable SERVER_KEY.
"""

import json
import os
import random
import socketserver
import subprocess
import sys
import threading
import time
from pathlib import Path

WORDS = ["amber", "birch", "cloud", "delta", "ember", "fjord", "grove", "heron", "inlet", "jetty", "knoll"]
given = dict(word.partition("=")[::2] for word in sys.argv[2:])
depth = int(given.get("k", 0))
totals = dict.fromkeys(("requests", "tokens", "drafts", "accepted"), 0)
lock = threading.Lock()


def metrics():
    page = f"vllm:generation_tokens_total {totals['tokens']}\n"
    if depth and "bare" not in given:
        counts = {"drafts": totals["drafts"], "draft_tokens": depth * totals["drafts"]}
        counts["accepted_tokens"] = totals["accepted"]
        page += "".join(f"vllm:spec_decode_num_{name}_total {n}\n" for name, n in counts.items())
    return page


def misbehave(number):
    if number == int(given.get("die", 0)):
        print("out of memory, or so it seems", flush=True)
        os._exit(9)
    if number == 5 and "hold" in given and not Path(given["hold"]).exists():
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        Path(given["hold"]).write_text(f"{os.getpid()} {child.pid}")
        time.sleep(600)


def chat(body):
    if "response_format" in body:  # It has no grammar, and to ignore the format would be a fault.
        return [None]
    chooser = random.Random(body.get("seed"))
    wanted = body["max_tokens"] if body.get("ignore_eos") else 24
    words = [f" {word}" for word in chooser.choices(WORDS, k=min(wanted, body["max_tokens"]))]
    accepted = [chooser.randint(0, depth) for _ in range(len(words) // (depth + 1))]
    times = 20 if "guest" in given else 1
    with lock:
        for name, count in (("tokens", len(words)), ("drafts", len(accepted)), ("accepted", sum(accepted))):
            totals[name] += count * times
        totals["requests"] += 1
        number = totals["requests"]
        print("sent", json.dumps(body | {"messages": None}), flush=True)
    misbehave(number)
    thinks = "thinks" in given and body.get("chat_template_kwargs", {}).get("enable_thinking")
    deltas = [{"reasoning" if thinks and n < 8 else "content": word} for n, word in enumerate(words)]
    deltas = [{"content": " "}] if "empty" in given else deltas
    reason = "length" if len(words) == body["max_tokens"] else "stop"
    usage = {"prompt_tokens": len(str(body["messages"])) // 4, "completion_tokens": len(words)}
    last = {"usage": usage}
    if depth and "quiet" not in given:
        figures = {"num_spec_steps": len(accepted), "num_accepted_draft_tokens": sum(accepted)}
        last["metrics"] = {"speculative_decoding": figures | {"num_draft_tokens": depth * len(accepted)}}
    if not body.get("stream"):
        message = {key: "".join(delta.get(key, "") for delta in deltas) for key in ("reasoning", "content")}
        return [json.dumps({"choices": [{"message": message, "finish_reason": reason}], **last})]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": reason}], **last})
    return [f"data: {json.dumps(chunk | {'object': 'chat.completion.chunk'})}\n\n" for chunk in chunks]


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        path, size = self.rfile.readline().split()[1].decode(), 0
        while line := self.rfile.readline().strip():
            size = int(line.partition(b":")[2]) if line.lower().startswith(b"content-length") else size
        body = self.rfile.read(size)
        pages = {"/health": "", "/v1/models": '{"data": [{"id": "mock"}]}', "/metrics": metrics()}
        pieces = chat(json.loads(body)) if path == "/v1/chat/completions" else [pages.get(path)]
        self.wfile.write(b"HTTP/1.0 %d X\r\n\r\n" % (404 if None in pieces else 200))
        for piece in filter(None, pieces):
            self.wfile.write(piece.encode())
            time.sleep(float(given.get("pause", 0)))


print(given.get("say", "starting"), "KV cache size: 4,096 tokens", os.environ.get("NOTE", ""), flush=True)
if "blab" in given:
    key = given["--api-key"] or sys.argv[sys.argv.index("--api-key") + 1]
    print("CUDA out of memory while serving", key, os.environ.get("SERVER_KEY", ""), flush=True)
socketserver.ThreadingTCPServer.daemon_threads = True
socketserver.ThreadingTCPServer.request_queue_size = 64
socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
