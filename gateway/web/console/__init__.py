"""The console: pages for people. It holds no rule; it calls what the commands call."""
