"""The canary: a tiny model with random weights, whose next token depends sharply on its whole context."""
