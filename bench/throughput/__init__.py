"""`make bench`: the gateway beside other proxies. docs/performance.md has the method."""
