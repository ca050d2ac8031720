"""The built-in prompts. Each asks for a short reply, so that most models finish it."""

from assay.evidence.manifest import Prompt

_TEXTS: dict[str, tuple[str, str | None]] = {
    "code-median": (
        "Write a Python function `median(values)` for a non-empty list. Reply with one code block only.",
        "python",
    ),
    "code-slug": (
        "Write a Python function `slug(title)` that lower-cases a title and joins its words with hyphens. "
        "Reply with one code block only.",
        "python",
    ),
    "code-fix": (
        "This should sum the even numbers. Fix it, and reply with the code only.\n\n"
        "```python\ndef sum_even(numbers):\n    return sum(n for n in numbers if n % 2 == 1)\n```",
        "python",
    ),
    "prose-tides": ("In two sentences, explain why most coasts have two high tides a day.", None),
    "prose-apology": ("Write a two-sentence note telling a neighbour that their parcel came to you.", None),
    "prose-fact": ("Which gas do plants take in to make sugar? Answer in one sentence.", None),
    "structured-json": (
        'Turn this into a JSON object with the keys "item", "count" and "colour": three green umbrellas.',
        "json",
    ),
    "structured-table": (
        "Make a Markdown table of three fruits and their colours. Give only the table.",
        None,
    ),
    # Asked in English: a small model that is asked in Chinese rambles to its budget, and may loop there.
    "chinese-prose": (
        "Translate into Chinese, in one short sentence: Winter days are shorter than summer days.",
        None,
    ),
    "chinese-translate": ("请把这句话翻译成英文：明天早上我们坐火车去海边。", None),
}
BUILT_IN = tuple(
    Prompt(name, [{"role": "user", "content": text}], language) for name, (text, language) in _TEXTS.items()
)
GREEDY_PROMPT = "Describe, in one short paragraph, how a bicycle's gears make a hill easier to climb."
