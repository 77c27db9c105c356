"""The tools that exist: those that a manifest maps and its connector lists."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from time import thread_time
from typing import NamedTuple

from gateway.catalog.catalog import Catalog, LiveCatalog
from gateway.catalog.manifests import OWN_TOOLS, Manifest
from gateway.errors import Code, Refusal, quote
from gateway.policy.tools import Tool, address_arguments
from gateway.upstream.connectors import Connectors
from gateway.upstream.listings import Listing

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.02


class _Shelf(NamedTuple):
    """One connector's part of a toolbox."""

    tools: dict[str, Tool]
    lacking: list[tuple[str, str]]


class Toolbox:
    """One consistent set of tools. A changed file or listing makes a new one."""

    def __init__(
        self, catalog: Catalog, listings: Mapping[str, Listing], earlier: "Toolbox | None" = None
    ) -> None:
        """What is as it was in the `earlier` one is taken over, with all that is known of it."""
        self.catalog, self.listings = catalog, listings
        self.tools: dict[str, Tool] = {}
        self.lacking: list[tuple[str, str]] = []
        """(connector, tool) that a manifest maps and the connector does not list."""
        self._shelves: dict[str, _Shelf] = {}
        self._sources = {id: each for id, each in catalog.manifests.items() if each.documents}
        for id, manifest in catalog.manifests.items():
            if (
                earlier
                and earlier.catalog is catalog
                and earlier.listings.get(id) is listings.get(id)
            ):
                shelf = earlier._shelves[id]
            else:
                shelf = self._shelf(manifest, earlier.tools if earlier else {})
            self._shelves[id] = shelf
            self.tools |= shelf.tools
            self.lacking += shelf.lacking

    def _shelf(self, manifest: Manifest, earlier: Mapping[str, Tool]) -> _Shelf:
        shelf, listing = _Shelf({}, []), self.listings.get(manifest.id) or Listing(manifest.id)
        for name, rule in manifest.tools.items():
            definition, exposed = listing.tool(name), manifest.exposed(name)
            if definition is None and listing.tools is not None:
                shelf.lacking.append((manifest.id, name))
                continue
            addresses = address_arguments(self.catalog, manifest, rule)
            tool = Tool(
                exposed, name, rule, manifest, listing, definition, addresses, self._sources
            )
            if exposed in earlier:
                tool.inherit(earlier[exposed])
            shelf.tools[exposed] = tool
        return shelf

    def find(self, name: str) -> Tool:
        if tool := self.tools.get(name):
            return tool
        # No similar name is suggested: it might be a tool that this agent is not to know of.
        message = f"There is no tool {quote(name)}. Use one from tools/list, or {OWN_TOOLS[0]}."
        raise Refusal(Code.TOOL_NOT_FOUND, message, "name")

    def as_pinned(self, name: str, pin: str | None) -> Tool | None:
        """The tool, if it still is what it was when a call was made."""
        tool = self.tools.get(name)
        return tool if tool and tool.pin == pin else None

    def warnings(self) -> Iterator[str]:
        for connector, name in self.lacking:
            yield f"Connector {connector} has no tool {quote(name)}, so it is left out."
        for tool in self.tools.values():
            if tool.withheld and tool.withheld.code is Code.TOOL_CHANGED:
                yield tool.withheld.message
            elif not tool.withheld and (problem := tool.manifest.name_problem(tool.upstream_name)):
                yield f"Connector {tool.connector} has a tool with a bad name. {problem}"


class LiveTools:
    """The toolbox of this moment, and the connectors behind it."""

    def __init__(self, catalog: LiveCatalog, connectors: Connectors) -> None:
        self._catalog, self.connectors = catalog, connectors
        self._toolbox = Toolbox(catalog.current, connectors.listings)
        self._warned_of: Toolbox | None = None
        self._warnings: set[str] = set()

    @property
    def current(self) -> Toolbox:
        catalog, listings, old = self._catalog.current, self.connectors.listings, self._toolbox
        if old.catalog is not catalog or old.listings is not listings:
            self._toolbox = Toolbox(catalog, listings, old)
        return self._toolbox

    async def log_warnings(self) -> None:
        """Those that are new. Checking a schema takes milliseconds, so it is done bit by bit."""
        if (toolbox := self.current) is self._warned_of:
            return
        unchecked = iter(toolbox.tools.values())

        def check_some() -> bool:
            until = thread_time() + _CHECK_SECONDS
            for tool in unchecked:
                _ = tool.withheld  # the tool keeps the answer
                if thread_time() > until:
                    return True
            return False

        while await asyncio.to_thread(check_some):
            await asyncio.sleep(2 * _CHECK_SECONDS)
        warnings = set(toolbox.warnings())
        for warning in sorted(warnings - self._warnings):
            log.warning("%s", warning)
        self._warned_of, self._warnings = toolbox, warnings
