import json

import pytest

from gateway.catalog.documents import MAX_FILE_BYTES, read_document
from gateway.errors import Invalid

DOCUMENT = {"intent": "Grüße", "bounds": {"send_daily_max": 5}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = json.dumps(DOCUMENT, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "a.json").write_bytes(text.encode(encoding))
    assert read_document(tmp_path / "a.json") == DOCUMENT


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b'{\n  "a": 1\n  "b": 2}', "line 3, column 3"),
        (b" \n", "is empty"),
        (b'{"a": 1, "a": 2}', "'a' appears twice"),
        (b'{"a": 1, "a ": 2}', "'a' appears twice"),
        (b'{"a": NaN}', "NaN is not a JSON number"),
        (b'{"a": 1e999}', "too large"),
        (b'{"a": "Gr\xfc\xdfe"}', "Save it as UTF-8"),
        (b'{"a": "\\ud800"}', "not valid Unicode"),
        (b"[" * 100_000, "levels deep"),
        (b" " * (MAX_FILE_BYTES + 1), "is larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_names_itself_and_the_cause(tmp_path, data, said):
    (path := tmp_path / "a.json").write_bytes(data)
    with pytest.raises(Invalid) as refusal:
        read_document(path)
    assert refusal.value.message.startswith(f"{path}: ") and said in refusal.value.message
