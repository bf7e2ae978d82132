"""Brings the data up to date. It runs once for each version of the app, before any server has it."""

from database import ask

ask("SETNX", "offer", "apples")
print("migration", ask("INCR", "migrations"))
