from hypothesis import given
from hypothesis import strategies as st

from gateway.upstream.streams import Events

lines = st.lists(st.text("a :é😀\0\x0b\x85\u2028\ufeff"), min_size=1)


@given(st.lists(lines, max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 40))
def test_events_are_the_same_however_lines_end_and_chunks_fall(sent, end, size):
    text = "\ufeff" + "".join(
        "".join(f"data: {line}{end}" for line in event) + f": note{end}id: {n}{end}{end}"
        for n, event in enumerate(sent)
    )
    data, events = (text + f"id: unfinished{end}data: unfinished").encode(), Events(10**6)
    heard = [e for at in range(0, len(data), size) for e in events.feed(data[at : at + size])]
    assert heard == ["\n".join(event).encode() for event in sent]
    assert events.last_id == (str(len(sent) - 1) if sent else "")
