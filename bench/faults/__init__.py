"""The fault run: python -m bench.faults. docs/faults.md describes it."""
