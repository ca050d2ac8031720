"""Generates valid requests and small scenarios from a table of the API's fields."""
