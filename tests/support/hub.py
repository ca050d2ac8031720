"""The hub model that tests use, pinned so that a change to its files fails no test."""

MODEL, COMMIT = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
PINNED_MODEL = f"{MODEL}@{COMMIT}"
