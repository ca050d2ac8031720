"""What both arms are asked. Each leaves a model a free choice in its very first word."""

PROMPTS = (
    "Name a random animal. Reply with one word.",
    "Pick a number from 1 to 20. Reply with the number only.",
    "Write the first line of a story.",
    "Heads or tails? Reply with one word.",
    "Suggest a name for a cat. Reply with the name only.",
    "Write a line of a poem about the sea.",
    "Name a colour at random. Reply with one word.",
    "Greet me in any language.",
    "Finish the sentence in a few words: The old box was full of",
    "Invent a newspaper headline.",
    "Give me one short piece of advice.",
    "Write one line of Python, with no explanation.",
    "Name any city. Reply with its name only.",
    "Ask me a question.",
    "Nenne irgendein Wort.",
    "Tea, coffee, juice or water? Choose one.",
)
REPLY_TOKENS = 6
