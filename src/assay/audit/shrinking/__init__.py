"""Reduces a failure to the smallest scenario that still shows it, and writes that up."""
