"""The checks of the state probe, and the circumstance that each one is about."""

from assay.probes.framework import Check
from assay.probes.state.circumstances import HITS, Circumstance

COLD = Check(
    "state.cold",
    "a cold reply has the tokens that the server's own prefill gives",
    "Decoding computes something else than prefill: wrong positions, a mask, or a kernel chosen by length.",
    speculation_cause="Rejected drafts may stay in the state: retry with speculation off.",
)
LONG_REPLY = Check(
    "state.long_reply",
    "the end of a long reply has the tokens that the server's own prefill gives",
    "State goes bad as a reply grows, as at the edge of a block or a window.",
    speculation_cause=COLD.speculation_cause,
)
CACHE_HIT = Check(
    "state.cache_hit",
    "a reply to a prompt that was seen before, whole or in part, is as right as a cold one",
    "Reused state is wrong: a block table, a cache tier, or a checkpoint of recurrent state. "
    "Retry with the prefix cache off.",
)
BATCH = Check(
    "state.batch",
    "a reply beside other requests is as right as one alone",
    "A row of a batch reads another's state, or padding. Retry with one request at a time.",
)
REJECTED_DRAFT = Check(
    "state.rejected_draft",
    "a reply is as right after a rejected draft as before one",
    "Rejected drafts stay in the KV cache or in a recurrent state. Retry with speculation off.",
)
REFERENCE = Check(
    "state.reference",
    "a cold reply has the tokens that the reference gives",
    "The server computes another model than the reference: its rotary settings, its weights or the precision "
    "of its KV cache differ. If it is meant to be only close, give --expect close.",
)
DETERMINISTIC = Check(
    "state.deterministic",
    "equal asks give equal tokens and logprobs in every circumstance",
    "Its kernels depend on the batch or on how a prompt was split. Turn on its deterministic mode.",
)
CHECK_OF = dict.fromkeys(HITS, CACHE_HIT) | {
    Circumstance.COLD: COLD,
    Circumstance.BATCH: BATCH,
    Circumstance.LONG: LONG_REPLY,
    Circumstance.REJECTED_DRAFT: REJECTED_DRAFT,
}
