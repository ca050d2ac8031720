"""Asks in time: scenarios, and the one player that runs them."""
