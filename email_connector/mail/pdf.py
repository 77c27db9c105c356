"""A program that prints the text of the PDF on its input. If it cannot, it says why and exits 1."""

import io
import resource
import sys
from contextlib import suppress

from pypdf import PdfReader

MOST_MEMORY = 1024 * 1024 * 1024
LONGEST_TEXT = 1_000_000


def main(most_pages: int) -> int:
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    reader = PdfReader(io.BytesIO(sys.stdin.buffer.read()))
    if reader.is_encrypted and not reader.decrypt(""):
        print("This PDF needs a password.", end="")
        return 1
    if len(reader.pages) > most_pages:
        print(f"This PDF has {len(reader.pages)} pages, and the limit is {most_pages}.", end="")
        return 1
    text = "\n\n".join(page.extract_text() for page in reader.pages)
    if len(text) > LONGEST_TEXT:
        print(f"This PDF has over {LONGEST_TEXT:,} characters.", end="")
        return 1
    sys.stdout.buffer.write(text.encode(errors="replace"))
    return 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
