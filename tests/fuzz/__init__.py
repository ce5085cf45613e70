"""Seeded fuzzers. The tests run a few cases of each; `python -m fuzz.NAME SECONDS SEED` in tests/ runs more."""
