"""Choosing a page of a folder, at a cost that follows the page and not the folder."""

import threading
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta

from email_connector._released import fetching
from email_connector.arguments import Query
from email_connector.live.imap import Folder, Session
from email_connector.mail import reading

OUT_OF_ORDER = 100
"""A folder is in the order of filing. This many older messages may have been moved in since."""

_CLOCK_SLACK = timedelta(hours=1)  # a mail program may date its copy in Sent by its own clock
_ALWAYS, _NEVER = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class SentReplies:
    """The Message-IDs that mail in Sent answers, since not every program flags the original.

    Each message there is read once, and only as far back as has been asked for.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._epoch = ""
        self._dates: dict[int, datetime] = {}
        self._answered: set[str | None] = set()
        self._complete_since = _NEVER

    def among(self, session: Session, message_ids: Collection[str], since: datetime) -> set[str]:
        with self._lock:
            self._catch_up(session, since - _CLOCK_SLACK)
            return {id for id in message_ids if id in self._answered}

    def _catch_up(self, session: Session, since: datetime) -> None:
        folder = session.open("sent")
        if folder.epoch != self._epoch:
            self._epoch, self._dates, self._complete_since = folder.epoch, {}, _NEVER
        # A walk that breaks off leaves a gap, and then nothing is known to be complete.
        before, self._complete_since = self._complete_since, _NEVER
        item = fetching.header_item("In-Reply-To", "References")
        for uids in session.newest_first(folder, 100, "ALL"):
            joins_known = uids[0] in self._dates
            new = [uid for uid in uids if uid not in self._dates]
            for uid, fetched in session.fetch(new, "INTERNALDATE", item):
                self._dates[uid] = fetching.arrival(fetched)
                self._answered.add(fetching.answered_id(fetching.headers(fetched)))
            if joins_known and before <= since:
                self._complete_since = before
                return
            if all(self._dates.get(uid, _ALWAYS) < since for uid in uids):
                self._complete_since = since
                return
        self._complete_since = _ALWAYS


def page(
    session: Session,
    query: Query,
    replies: SentReplies,
    answered_here: Callable[[list[str]], Collection[str]],
) -> tuple[Folder, list[int]]:
    """The page's UIDs, newest first. The folder is left open.

    `answered_here` picks, from messages' ids, those that this connector has answered.
    """
    folder = session.open(query.folder)
    enough = query.offset + query.limit + OUT_OF_ORDER
    criteria, items = ["UNDELETED"], ["INTERNALDATE"]
    if query.unanswered:
        criteria.append("UNANSWERED")
        items.append(fetching.header_item("Message-ID"))
    dates: dict[int, datetime] = {}
    for uids in session.newest_first(folder, enough, *criteria):
        window = dict(session.fetch(uids, *items))
        arrivals = {uid: fetching.arrival(fetched) for uid, fetched in window.items()}
        if query.unanswered and window:
            own_ids = {
                uid: "".join(reading.message_ids(fetching.headers(fetched), "Message-ID")[:1])
                for uid, fetched in window.items()
            }
            answered = replies.among(session, own_ids.values(), min(arrivals.values()))
            answered.update(answered_here([folder.id_of(uid) for uid in window]))
            session.reopen(folder)
            for uid, own_id in own_ids.items():
                if own_id in answered or folder.id_of(uid) in answered:
                    del arrivals[uid]
        dates |= arrivals
        if len(dates) >= enough:
            break
    ordered = sorted(dates, key=lambda uid: (dates[uid], uid), reverse=True)
    return folder, ordered[query.offset : query.offset + query.limit]
