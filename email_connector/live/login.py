"""`email-mcp login`: OAuth's code flow with PKCE, back to a port on this machine (RFC 8252)."""

import os
import queue
import secrets
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from email_connector.errors import SetupError
from email_connector.live.account import Account
from email_connector.live.failures import quoted
from email_connector.live.oauth import OAuth

WAIT_SECONDS = 600


def login(account: Account, port: int) -> None:
    oauth = account.imap_credentials
    if not isinstance(oauth, OAuth):
        raise SetupError("login is for OAuth: set EMAIL_OAUTH_CLIENT_ID. A password needs none.")
    registration = oauth.registration
    verifier = secrets.token_urlsafe(64)
    answers = _Answers()
    if oauth.servers:
        print(
            f"The sign-in will be shown to {' and '.join(oauth.servers)}. Check that you know them."
        )
    with _listener(port, answers) as listener:
        redirect = f"http://{registration.provider.redirect_host}:{listener.server_port}/"
        with oauth.client(redirect) as client:
            url, _ = client.create_authorization_url(
                registration.authorize_url,
                state=answers.state,
                code_verifier=verifier,
                login_hint=oauth.user,
                **registration.provider.authorize_options,
            )
            print(
                f"Open this address in a browser, and sign in as {oauth.user}:\n\n{url}\n\n"
                "A browser on another machine ends at a page that does not load. "
                "Paste that page's address here.",
                flush=True,
            )
            threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
            threading.Thread(target=_read_pasted, args=(answers,), daemon=True).start()
            try:
                code = answers.code()
            finally:
                listener.shutdown()
            token = client.fetch_token(
                registration.token_url,
                grant_type="authorization_code",
                code=code,
                code_verifier=verifier,
            )
    oauth.keep(token)
    print(f"Signed in. The tokens are in {oauth.file}. Now run `email-mcp doctor{oauth.option}`.")


class _Answers:
    def __init__(self) -> None:
        self.state = secrets.token_urlsafe(24)
        self._queue: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()

    def offer(self, url: str) -> bool:
        answer = dict(parse_qsl(url.strip().partition("?")[2].partition("#")[0]))
        is_ours = secrets.compare_digest(answer.get("state", "").encode(), self.state.encode())
        if is_ours:
            self._queue.put(answer)
        return is_ours

    def code(self) -> str:
        try:
            answer = self._queue.get(timeout=WAIT_SECONDS)
        except queue.Empty:
            raise SetupError("No one signed in within ten minutes. Run login again.") from None
        if "code" not in answer:
            reason = answer.get("error_description") or answer.get("error", "no reason given")
            raise SetupError(f"The provider refused the sign-in: {quoted(reason)}")
        return answer["code"]


def _listener(port: int, answers: _Answers) -> ThreadingHTTPServer:
    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            is_ours = answers.offer(self.path)
            self.send_response(200 if is_ours else 400)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"Go back to the terminal." if is_ours else b"Not this sign-in.")

        def log_message(self, format: str, *values: object) -> None:
            """The request's line holds the code."""

    try:
        return ThreadingHTTPServer(("127.0.0.1", port), Redirect)
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot listen on port {port}: {error}. Choose another --port.") from None


def _read_pasted(answers: _Answers) -> None:
    # Not sys.stdin, whose lock a waiting thread would hold while the program exits.
    with suppress(OSError):
        while line := os.read(0, 65_536):
            if not answers.offer(line.decode(errors="replace")):
                print("That is not this sign-in's address. Paste all of it.", flush=True)
