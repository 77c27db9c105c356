"""Several gateway processes on one port. They share nothing but the database."""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from gateway.web.monitoring import SHARED_FOLDER

log = logging.getLogger(__name__)


def supervise(count: int, work: Callable[..., None], *arguments: Any) -> None:
    """Keep `count` processes running `work` until SIGTERM or SIGINT, which each is then sent."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())

    def start() -> BaseProcess:
        process = multiprocessing.get_context("spawn").Process(
            target=_work, args=(work, *arguments)
        )
        process.start()
        return process

    with tempfile.TemporaryDirectory() as folder:
        os.environ[SHARED_FOLDER] = folder
        workers = [start() for _ in range(count)]
        while not stopping.wait(1):
            for index, worker in enumerate(workers):
                if not worker.is_alive():
                    log.warning(
                        "worker %s ended with %s; starting another", worker.pid, worker.exitcode
                    )
                    workers[index] = start()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _work(work: Callable[..., None], *arguments: Any) -> None:
    os.setpgid(0, 0)  # or Ctrl-C would arrive twice, and the second one cuts calls short

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
    work(*arguments)
