"""`email-mcp doctor`: sign in to both servers, change nothing, and say what is wrong."""

from collections.abc import Callable
from contextlib import closing

from email_connector.live.account import Account
from email_connector.live.failures import ServerFailure
from email_connector.live.imap import Sessions
from email_connector.live.smtp import Submission


def doctor(account: Account) -> bool:
    """Whether all is well."""
    with closing(Sessions(account)) as imap:

        def sign_in() -> str:
            return imap.run_now(lambda _: f"signed in as {account.imap}")

        def inbox() -> str:
            folder = imap.run_now(lambda session: session.open("inbox"))
            return f"{folder.name!r} holds {folder.count} messages"

        def sent() -> str:
            folder = imap.run_now(lambda session: session.open("sent"))
            filer = "the server" if account.server_files_sent else "the connector"
            return f"{folder.name!r} holds {folder.count} messages; {filer} files copies there"

        can_read = _check("IMAP", sign_in) and all([_check("Inbox", inbox), _check("Sent", sent)])

    def submit() -> str:
        with closing(Submission(account)) as submission:
            submission.open()
        how = "signed in as" if submission.signed_in else "connected, with no sign-in, to"
        return f"{how} {account.smtp}; mail will come from {account.sender.email}"

    can_send = _check("SMTP", submit)
    print("Nothing was sent.")
    return can_read and can_send


def _check(name: str, check: Callable[[], str]) -> bool:
    try:
        print(f"ok      {name}: {check()}", flush=True)
    except ServerFailure as failure:
        print(f"FAILED  {name}: {failure}", flush=True)
        return False
    return True
