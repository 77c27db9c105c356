"""The fault run: python -m bench.faults. docs/design/faults.md describes it."""
