"""Where the names of earlier releases are now. Every path here leaves out `gateway.`."""

# From a released module to the modules that have its names now, spelled as they were.
MOVED: dict[str, list[str]] = {
    "hap.errors": ["errors"],
}

# By released module: its names that are spelled differently now, or are served by a wrapper.
RENAMED: dict[str, dict[str, str]] = {}

# By the module that has the class now: the released members that the class has lost.
MEMBERS: dict[str, dict[str, str]] = {}
