"""Files in the data directory: private, and never seen half written."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def write_file(path: Path, text: str, *, replace: bool = True, mode: int = 0o600) -> None:
    """With `replace` false the first writer wins, and the others change nothing."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with draft.open("w", encoding="utf-8") as file:
            draft.chmod(mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                path.hardlink_to(draft)
    directory = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)
