"""Pure functions that say whether a stored reply is wrong. They know no wire format and no server."""
