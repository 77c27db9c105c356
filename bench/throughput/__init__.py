"""`make bench`: the gateway beside other proxies. docs/design/benchmarks.md has the method."""
