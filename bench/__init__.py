"""Benchmarks, the fault run and the fuzzers. None is part of the product."""
