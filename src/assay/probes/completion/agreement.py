"""Whether greedy replies repeat, and match across arms. Never a gate: correct kernels differ."""

from typing import Any

from assay.client.reply import text_sha256
from assay.oracles.equivalence import shared_length, whole_text
from assay.probes.framework import NoOptions, View
from assay.records import Finding, Reply, Status, excerpt

_PAIRS_CITED = 2
_QUOTED_CHARACTERS = 16  # on each side of the first difference
Pair = tuple[Reply, Reply]


def greedy_agreement(view: View[NoOptions], keys: list[str]) -> Finding | None:
    """`keys` name the replies to the run's prompts. Those that both arms gave at temperature 0 count too."""
    repeats = [reply for reply in view.candidate.replies("greedy/") if reply.ok]
    figures: dict[str, Any] = {}
    remarks, cited = [], []
    if len(repeats) >= 2:
        digests = [text_sha256(whole_text(reply)) for reply in repeats]
        figures |= {
            "text_sha256": digests,
            "repeats_agree": len(set(digests)) == 1,
            "last_two_agree": digests[-1] == digests[-2],
        }
        remarks.append(f"{len(repeats)} greedy repeats {'agree' if figures['repeats_agree'] else 'differ'}")
        cited = [reply.id for reply in repeats]
    if pairs := _greedy_pairs(view, keys, repeats):
        differing = [pair for pair in pairs if whole_text(pair[0]) != whole_text(pair[1])]
        figures |= {"arms_agree": not differing, "pairs": len(pairs), "pairs_differing": len(differing)}
        remarks.append(_across_arms(len(pairs), differing))
        cited = [reply.id for pair in differing[:_PAIRS_CITED] or pairs[:1] for reply in pair] + cited
    if not remarks:
        return None
    exchanges = tuple(dict.fromkeys(cited))
    return Finding(
        "completion.greedy", view.candidate.name, Status.INFO, "; ".join(remarks), figures, exchanges
    )


def _greedy_pairs(view: View[NoOptions], keys: list[str], repeats: list[Reply]) -> list[Pair]:
    if view.baseline is None:
        return []
    baseline_repeats = [reply for reply in view.baseline.replies("greedy/") if reply.ok]
    pairs = list(zip(baseline_repeats[:1], repeats[:1], strict=False))
    for key in keys:
        baseline, candidate = view.baseline.reply(key), view.candidate.reply(key)
        if baseline and candidate and _is_greedy(baseline) and _is_greedy(candidate):
            pairs.append((baseline, candidate))
    return pairs


def _is_greedy(reply: Reply) -> bool:
    return reply.ok and reply.ask.is_greedy


def _across_arms(pairs: int, differing: list[Pair]) -> str:
    if not differing:
        return f"the arms agree on {pairs} of {pairs} greedy replies"
    baseline, candidate = map(whole_text, differing[0])
    shared = shared_length(baseline, candidate)
    around = slice(max(0, shared - _QUOTED_CHARACTERS), shared + _QUOTED_CHARACTERS)
    return (
        f"the arms differ on {len(differing)} of {pairs} greedy replies, the first at character {shared}: "
        f"{excerpt(candidate[around])} for {excerpt(baseline[around])} (a diagnostic only)"
    )
