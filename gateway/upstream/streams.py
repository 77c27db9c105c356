"""Cutting a byte stream into server-sent events, in linear time and bounded memory."""

from codecs import BOM_UTF8

from gateway.upstream.replies import OVERSIZE, MaybeRun, NoAnswer

_LONGEST_ID = 4096


def oversize(limit: int) -> NoAnswer:
    return NoAnswer(MaybeRun(OVERSIZE, f"its answer was larger than the limit of {limit} bytes"))


class Events:
    """The data of each event in a `text/event-stream`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False
        self._id = b""
        self.last_id = ""
        """Of the last whole event: where a stream that the server ended can be taken up again."""
        self.retry_seconds = 1.0

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if piece.endswith((b"\n", b"\r")):
                line, self._line = self._line.rstrip(b"\r\n").removeprefix(BOM_UTF8), bytearray()
                if line.startswith(b"data:"):
                    self._data += line[5:].removeprefix(b" ") + b"\n"
                elif line:
                    self._note(line)
                else:
                    self.last_id = self._id.decode(errors="replace")
                    if self._data:
                        events.append(bytes(self._data[:-1]))
                        self._data.clear()
            framing = len(b"data: \n") if self._line else len(b"\n")
            if len(self._line) + len(self._data) - framing > self._limit:
                raise oversize(self._limit)
        return events

    def _note(self, line: bytearray) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"id":
            self._id = bytes(value[:_LONGEST_ID])
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000
