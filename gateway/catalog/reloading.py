"""The catalog that is in force, which follows the files as long as they are good."""

import logging
import time
from pathlib import Path

from gateway.catalog.catalog import catalog_files, load_catalog
from gateway.errors import Refusal

log = logging.getLogger(__name__)

SETTLE_SECONDS = 0.25


class LiveCatalog:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._seen = self._stamps()
        self.current = load_catalog(folder)
        self.problem: str | None = None
        """Why the files on disk are not the ones in force."""

    def reload(self) -> bool:
        """Read the files again if any changed, which blocks. True if a new set came into force."""
        stamps = self._stamps()
        if stamps == self._seen:
            return False
        # Many editors save by moving the old file away first. Read in that moment, a manifest
        # would seem to be gone, and its proposals would expire.
        time.sleep(SETTLE_SECONDS)
        if stamps != self._stamps():
            return False
        self._seen = stamps
        try:
            self.current, self.problem = load_catalog(self._folder), None
        except Refusal as error:
            self.problem = error.message
            log.error("Kept the last good profiles and manifests. %s", error.message)
            return False
        log.info("Reloaded the profiles and manifests.")
        return True

    def _stamps(self) -> object:
        try:
            stats = {path: path.stat() for path in catalog_files(self._folder)}
        except (OSError, Refusal) as error:
            return str(error)
        return {path: (s.st_ino, s.st_size, s.st_ctime_ns) for path, s in stats.items()}
