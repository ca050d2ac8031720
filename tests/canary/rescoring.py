"""Greedy replies of real llama.cpp, and how far transformers' best logit lies above each of their tokens."""

import json
import os
import random
import urllib.request

from assay.audit.launch import PORT, launch
from assay.canary.checkpoint import GGUF_NAME
from assay.canary.words import END_ID, ids_of, random_prompt

LLAMA_SERVER = os.environ.get("ASSAY_TEST_LLAMA_SERVER", "llama-server")
REPLY_TOKENS = 48


def llama_cpp(folder, *flags, window=4096):
    command = [LLAMA_SERVER, "-m", str(folder / GGUF_NAME), "--host", "127.0.0.1", "--port", PORT]
    command += ["--offline", "-t", "1", "-np", "1", "-c", str(window), *flags]
    return launch(command, folder.with_suffix(".log"))


def post(url, **body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def greedy_reply(url, seed, prompt_tokens=1000):
    """The ids of a random prompt and of its reply."""
    prompt = random_prompt(random.Random(seed), prompt_tokens)
    reply = post(f"{url}/completion", prompt=prompt, temperature=0, n_predict=REPLY_TOKENS, ignore_eos=True)
    assert (reply["tokens_evaluated"], reply["tokens_predicted"]) == (prompt_tokens, REPLY_TOKENS)
    return ids_of(prompt), ids_of(reply["content"])


def reference(folder):
    import transformers

    model, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.requires_grad_(False)


def word_logits(model, prompt, reply):
    import torch

    return model(torch.tensor([prompt + reply[:-1]]), logits_to_keep=len(reply)).logits[0, :, :END_ID]


def mean_gap(model, prompt, reply):
    logits = word_logits(model, prompt, reply)
    return (logits.max(-1).values - logits[range(len(reply)), reply]).mean().item()


def corrupted(prompt, tokens, seed):
    """With a block replaced, clear of the end, as a wrong block of the cache would be."""
    rng = random.Random(f"corrupt {seed}")
    start = rng.randrange(len(prompt) - 64)
    return prompt[:start] + ids_of(random_prompt(rng, tokens)) + prompt[start + tokens :]
