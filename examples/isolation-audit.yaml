# Which part of a DFlash2 stack changes quality? Each arm adds one part, and says what its failure points to.
#   assay train-drafter HuggingFaceTB/SmolLM2-135M-Instruct --method dflash2 --out drafters/dflash2
#   assay run examples/isolation-audit.yaml --out runs/isolation
# It is sized for a CPU, where an arm takes about a quarter of an hour, so expect an inconclusive verdict.
# This small model rambles, so `target` fails tasks.natural_stop and completion.degenerate by itself.
# The arms run in turn, so a machine's drift can outweigh their differences in speed.
# Logits hardly ever tie in fp32. To study candidate order, add --dtype bfloat16 to the arms, and
# --draft-option shortlist=shadow to count the rows that it changes.
format: 1
name: Isolation audit of DFlash2
axes:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  drafter: ../drafters/dflash2  # from this file's folder
  k: 3
arms:
  target:  # the model, or the tasks
    command: assay serve {model} --port {port}
  dense:  # the verifier, the taps or the cache
    command: assay serve {model} --port {port} --draft {drafter} --draft-tokens {k} --verification dense
  compact:  # ties at the edge of top-k or top-p
    command: assay serve {model} --port {port} --draft {drafter} --draft-tokens {k} --verification compact
  shortlist:  # a token that missed the shortlist
    command: >-
      assay serve {model} --port {port} --draft {drafter} --draft-tokens {k} --draft-option shortlist=on
  candidate-order:  # tied logits
    command: >-
      assay serve {model} --port {port} --draft {drafter} --draft-tokens {k} --draft-option shortlist=on
      --draft-option shortlist_order=candidate --draft-option allow_candidate_order=on
pairs:
  - [target, dense]
  - [target, compact]
  - [target, shortlist]
  - [target, candidate-order]
  - [dense, compact]
  - [compact, shortlist]
  - [shortlist, candidate-order]
probes: [tasks, speed, acceptance, perplexity, distribution, structured, cache]
reference: "{model}"
seeds: [1, 2, 3]
suite: starter
# Everything below only makes the run small. Remove it for an audit that can see small faults.
limit: 4
max_tokens: 256
workloads: [code]
input_tokens: 64
output_tokens: 48
segments: 2
segment_tokens: 128
distribution_tokens: 600
data: wikitext=../LICENSE  # for perplexity, in place of downloading WikiText
