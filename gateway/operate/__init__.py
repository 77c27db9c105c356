"""Putting the parts together, and what an operator does with the whole."""
