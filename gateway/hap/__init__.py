"""The Human Agency Protocol, version 0.7. Values in, values out: time and usage are arguments."""
