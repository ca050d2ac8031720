"""The smallest corruption of a cached prefix that the state probe sees, beside a threshold on the mean KL.

    python -m benchmarks.state_threshold

A canary decodes in bfloat16, from a KV cache whose every entry is off by some relative noise, and its own
prefill rescores the reply. Audits are resampled from pools of such replies, with the fault in every hit and
in one hit in four. The KL test is SGLang's: the mean of exp(r) - 1 - r over 32 replies, where r is the
prefill's logprob less the decoder's. Its threshold is the usual 0.005, or is tuned to 1% of false alarms on
healthy replies, which a user who audits once does not have.
"""

import argparse
import math
import random
import tempfile
from pathlib import Path
from statistics import fmean, quantiles
from typing import NamedTuple

import torch
import transformers

from assay import write_canary
from assay.canary.words import END_ID, ids_of, random_prompt
from assay.client.dialects.scoring import Position
from assay.oracles.confirmation import MOST_TRIES, Decision, decide
from assay.oracles.departure import COMPARED, Generation, Scored, paired_trials, patience_for
from assay.probes.framework.registry import alpha_of
from assay.probes.framework.view import CONFIRMATION_SHARE
from tests.canary.configs import CONFIGS, saved

NOISES = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32)
PROMPT_TOKENS, REPLY_TOKENS, BATCH = 400, 16, 20
KL_REPLIES, USUAL_THRESHOLD, HITS_AN_AUDIT = 32, 0.005, 18
AUDITS, POWER = 1000, 0.95


class Measured(NamedTuple):
    departure: float
    kl: float


def position(logprobs, token):
    values, ids = logprobs.topk(COMPARED)
    return Position(list(zip(ids.tolist(), values.tolist(), strict=True)), logprobs[token].item(), {})


@torch.inference_mode()
def replies(model, noise, rng):
    prompts = torch.tensor([ids_of(random_prompt(rng, PROMPT_TOKENS)) for _ in range(BATCH)])
    cache = model(prompts[:, :-1], use_cache=True, logits_to_keep=1).past_key_values
    for entries in (half for layer in cache.layers for half in (layer.keys, layer.values)):
        entries.copy_(entries.float() * (1 + noise * torch.randn(entries.shape)))
    tokens, decoded = prompts, []
    for _ in range(REPLY_TOKENS):
        logits = model(tokens[:, -1:], cache=cache).logits[:, -1, :END_ID]
        decoded.append(logits.float().log_softmax(-1))
        tokens = torch.cat([tokens, decoded[-1].argmax(-1, keepdim=True)], 1)
    cold = model(tokens[:, :-1], logits_to_keep=REPLY_TOKENS).logits[..., :END_ID].float().log_softmax(-1)
    for row, reply in enumerate(tokens[:, PROMPT_TOKENS:].tolist()):
        own = {at: position(decoded[at][row], token) for at, token in enumerate(reply)}
        scores = {at: position(cold[row, at], token) for at, token in enumerate(reply)}
        ratios = [scores[at].logprob - own[at].logprob for at in own]
        departure = Scored(Generation([], reply, own, ""), scores, ()).departure
        yield Measured(departure, fmean(math.exp(ratio) - 1 - ratio for ratio in ratios))


def state_fails(hit, cold):
    def pairs(count):
        return [(hit().departure, cold().departure) for _ in range(count)]

    suspects = [first for first in pairs(HITS_AN_AUDIT) if paired_trials([first])[0].wrong]
    for place, first in enumerate(suspects, 1):
        alpha = alpha_of("state", ("state",)) * CONFIRMATION_SHARE / (place * (place + 1))
        trials = paired_trials([first, *pairs(MOST_TRIES)])
        if decide(trials, alpha, patience_for(trials)) is Decision.CONFIRMED:
            return True
    return False


def compare(family, pools, rng):
    def drawn(noise, share=1.0):
        return lambda: rng.choice(pools[noise if rng.random() < share else 0])

    def mean_kl(hit):
        return fmean(hit().kl for _ in range(KL_REPLIES))

    tuned = quantiles([mean_kl(drawn(0)) for _ in range(10 * AUDITS)], n=100)[-1]
    tests = {
        "the state probe": lambda hit: state_fails(hit, drawn(0)),
        f"mean KL over {USUAL_THRESHOLD}": lambda hit: mean_kl(hit) > USUAL_THRESHOLD,
        f"mean KL over {tuned:.2g}, tuned": lambda hit: mean_kl(hit) > tuned,
    }
    for name, fails in tests.items():

        def rate(hit, fails=fails):
            return fmean(fails(hit) for _ in range(AUDITS))

        seen = (
            next((f"{n:.1%}" for n in NOISES if rate(drawn(n, share)) >= POWER), "none")
            for share in (1, 0.25)
        )
        print(f"| {family} | {name} | {rate(drawn(0)):.1%} | {' | '.join(seen)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--batches", type=int, default=2, help=f"of {BATCH} replies, for each size of fault")
    batches, rng = parser.parse_args().batches, random.Random(0)
    torch.manual_seed(0)
    print("| Canary | Test | False alarms | Least noise seen, in every hit | In one hit of four |")
    with tempfile.TemporaryDirectory() as name:
        for family in ("dense", "experts"):
            like = saved(Path(name), CONFIGS[family]) if family in CONFIGS else None
            folder = write_canary(Path(name, family), like=like)
            model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
            sizes = dict.fromkeys(NOISES, batches) | {0: 5 * batches}
            pools = {n: [one for _ in range(sizes[n]) for one in replies(model, n, rng)] for n in sizes}
            compare(family, pools, rng)


if __name__ == "__main__":
    main()
