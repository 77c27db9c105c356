"""Real mail servers on loopback, with TLS: Dovecot for IMAP, aiosmtpd for SMTP."""

import asyncio
import base64
import getpass
import grp
import hashlib
import json
import logging
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from email import message_from_bytes, policy
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, AuthResult
from imapclient import IMAPClient

from tests.conftest import free_port, program
from tests.processes import eventually

PASSWORD = "pässword-for-tests"
COMPANY = "support@outdoor.example"

logging.getLogger("mail.log").setLevel(logging.ERROR)  # aiosmtpd warns itself at each sign-in

_CONFIGURATION = """
base_dir = {root}/run
state_dir = {root}/run
log_path = {root}/log
listen = 127.0.0.1
protocols = imap
default_internal_user = {internal}
default_internal_group = {group}
default_login_user = {login}
first_valid_uid = 1
ssl_cert = <{root}/server.pem
ssl_key = <{root}/server.pem
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
mail_location = {storage}:{root}/mail/%n
mail_fsync = never
mail_max_userip_connections = 100
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {root}/oauth.conf
}}
passdb {{
  driver = static
  mechanisms = plain
  args = password={password}
}}
userdb {{
  driver = static
  args = allow_all_users=yes uid={internal} gid={group} home={root}/mail/%n
}}
namespace inbox {{
  inbox = yes
  mailbox "Gesendete Stücke" {{
    special_use = \\Sent
    auto = create
  }}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  service_count = 0
  inet_listener imap {{
    port = {starttls_port}
  }}
  inet_listener imaps {{
    port = {port}
  }}
}}
"""


class Dovecot:
    """Any user may sign in with PASSWORD, or with a token from `provider`."""

    SENT = "Gesendete Stücke"

    def __init__(self, storage="maildir"):
        self._program = program("dovecot")
        # Dovecot drops root's rights, and could not enter pytest's own folders.
        self.root = Path(tempfile.mkdtemp(prefix="dovecot-"))
        self.root.chmod(0o755)
        (self.root / "mail").mkdir()
        (self.root / "mail").chmod(0o777)
        authority = trustme.CA()
        self.ca_file = str(self.root / "ca.pem")
        authority.cert_pem.write_to_path(self.ca_file)
        certificate = authority.issue_cert("127.0.0.1")
        certificate.private_key_and_cert_chain_pem.write_to_path(self.root / "server.pem")
        self.server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(self.server_tls)
        self._client_tls = ssl.create_default_context(cafile=self.ca_file)
        self.provider = OAuthProvider()
        (self.root / "oauth.conf").write_text(
            f"introspection_mode = post\nintrospection_url = {self.provider.url}/introspect\n"
            "username_attribute = email\nactive_attribute = active\nactive_value = true\n"
        )
        is_root, me = os.getuid() == 0, getpass.getuser()
        self.port, self.starttls_port = free_port(), free_port()
        (self.root / "dovecot.conf").write_text(
            _CONFIGURATION.format(
                root=self.root,
                internal="dovecot" if is_root else me,
                login="dovenull" if is_root else me,
                group="dovecot" if is_root else grp.getgrgid(os.getgid()).gr_name,
                password=PASSWORD,
                port=self.port,
                starttls_port=self.starttls_port,
                storage=storage,
            ),
            "utf-8",
        )
        self._process = subprocess.Popen([self._program, "-F", "-c", self.root / "dovecot.conf"])
        eventually(self._is_up)

    def _is_up(self):
        assert self._process.poll() is None, "Dovecot stopped"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def client(self, user):
        client = IMAPClient("127.0.0.1", self.port, ssl_context=self._client_tls, timeout=60)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.plain_login(user, PASSWORD)
        return client

    def admin(self, *arguments):
        command = [program("doveadm"), "-c", self.root / "dovecot.conf", *arguments]
        subprocess.run(command, check=True, capture_output=True)

    def close(self):
        self._process.terminate()
        self._process.wait(30)
        self.provider.close()
        shutil.rmtree(self.root, ignore_errors=True)


class OAuthProvider:
    """Says yes to whoever `login_hint` names. Checks PKCE, and rotates refresh tokens."""

    def __init__(self):
        self.lifetime = 3600
        self.access_tokens, self.refresh_tokens, self._codes = {}, {}, {}
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(302)
                self.send_header("Location", provider._authorize(urlsplit(self.path).query))
                self.end_headers()

            def do_POST(self):
                form = dict(
                    parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())
                )
                is_token = self.path == "/token"
                answer = provider._token(form) if is_token else provider._introspect(form)
                body = json.dumps(answer).encode()
                self.send_response(400 if "error" in answer else 200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def _authorize(self, query):
        request, code = dict(parse_qsl(query)), uuid.uuid4().hex
        self._codes[code] = request
        return f"{request['redirect_uri']}?{urlencode({'code': code, 'state': request['state']})}"

    def _token(self, form):
        user = self.refresh_tokens.pop(form.get("refresh_token"), None)
        if request := self._codes.pop(form.get("code"), None):
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            proof = base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
            if (proof, form["redirect_uri"]) == (
                request["code_challenge"],
                request["redirect_uri"],
            ):
                user = request["login_hint"]
        if user is None or form.get("client_id") != "desk":
            return {"error": "invalid_grant"}
        access, refresh = uuid.uuid4().hex, uuid.uuid4().hex
        self.access_tokens[access] = self.refresh_tokens[refresh] = user
        tokens = {"access_token": access, "refresh_token": refresh}
        return tokens | {"token_type": "Bearer", "expires_in": self.lifetime}

    def _introspect(self, form):
        user = self.access_tokens.get(form["token"])
        return {"active": str(bool(user)).lower(), "email": user or ""}

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Smtp(Controller):
    """`on[step]` may return a reply, or HANG_UP. "received" precedes "accepted"."""

    HANG_UP = object()

    def __init__(self, dovecot, tls="implicit"):
        self.accepted, self.commands, self.on = [], [], {}
        self._tokens = dovecot.provider.access_tokens
        super().__init__(
            self,
            "127.0.0.1",
            free_port(),
            ssl_context=dovecot.server_tls if tls == "implicit" else None,
            tls_context=dovecot.server_tls if tls == "starttls" else None,
            require_starttls=tls == "starttls",
            auth_require_tls=tls == "starttls",
            authenticator=self._check_password,
            server_hostname="mail.example",
            ready_timeout=30,
        )
        self.start()

    def factory(self):
        outer = self

        class Conversation(SMTP):
            pass

        def watched(command):
            async def step(conversation, argument):
                outer.commands.append(command)
                reply = outer._intervene(command, conversation, argument)
                if reply is None and command == "MAIL" and not conversation.session.authenticated:
                    reply = "530 Sign in first"
                if reply is not None:
                    return await conversation.push(reply)
                return await getattr(SMTP, f"smtp_{command}")(conversation, argument)

            return step

        for command in ("AUTH", "MAIL", "RCPT", "DATA", "QUIT"):
            setattr(Conversation, f"smtp_{command}", watched(command))
        return Conversation(self, **self.SMTP_kwargs)

    def _intervene(self, step, conversation, detail):
        reply = self.on[step](detail) if step in self.on else None
        if reply is self.HANG_UP:
            conversation.transport.abort()
            return "250 Never heard"
        return reply

    def _check_password(self, server, session, envelope, mechanism, given):
        return AuthResult(success=given.password == PASSWORD.encode(), handled=False)

    async def auth_XOAUTH2(self, conversation, arguments):
        user, bearer, *_ = (await conversation.challenge_auth("")).decode().split("\1")
        if user == f"user={self._tokens.get(bearer.removeprefix('auth=Bearer '))}":
            return AuthResult(success=True)
        await conversation.challenge_auth('{"status":"401"}')
        return AuthResult(success=False, handled=False)

    async def handle_DATA(self, conversation, session, envelope):
        if reply := self._intervene("received", conversation, envelope):
            return reply
        self.accepted.append(envelope)
        return self._intervene("accepted", conversation, envelope) or "250 Queued"

    @property
    def messages(self):
        return [message_from_bytes(each.content, policy=policy.default) for each in self.accepted]

    def __dir__(self):
        """aiosmtpd reads every member for each connection, which would parse all mail again."""
        return [name for name in super().__dir__() if name != "messages"]


class Wire:
    """The way to a server's port. While it is unplugged, that server is away."""

    def __init__(self, to):
        self.port, self._to, self._ends = free_port(), to, set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.plug_in()

    def plug_in(self):
        self._listener = self._run(asyncio.start_server(self._join, "127.0.0.1", self.port))

    def unplug(self):
        async def cut():
            self._listener.close()
            for end in self._ends:
                end.transport.abort()
            while self._ends:
                await asyncio.sleep(0.01)

        self._run(cut())

    def close(self):
        self.unplug()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _join(self, near_reader, near):
        async def carry(reader, writer):
            with suppress(OSError):
                while data := await reader.read(65_536):
                    writer.write(data)
            writer.close()

        far_reader, far = await asyncio.open_connection("127.0.0.1", self._to)
        self._ends |= {near, far}
        if not self._listener.is_serving():
            near.transport.abort()
        await asyncio.gather(carry(near_reader, far), carry(far_reader, near))
        self._ends -= {near, far}


class Office:
    """One company's real mailbox, and a colleague's mail program on it."""

    def __init__(self, dovecot, tls="implicit"):
        self.dovecot = dovecot
        self.user = f"{uuid.uuid4().hex}@outdoor.example"
        self.smtp = Smtp(dovecot, tls)
        self.imap = dovecot.client(self.user)
        s, port = ("s", dovecot.port) if tls == "implicit" else ("", dovecot.starttls_port)
        self.settings = {
            "EMAIL_MODE": "live",
            "EMAIL_IMAP_URL": f"imap{s}://{self.user}@127.0.0.1:{port}",
            "EMAIL_SMTP_URL": f"smtp{s}://{self.user}@127.0.0.1:{self.smtp.port}",
            "EMAIL_PASSWORD": PASSWORD,
            "EMAIL_FROM": f"Example Outdoor <{COMPANY}>",
            "EMAIL_CA_FILE": dovecot.ca_file,
        }

    def settings_through(self, imap, smtp):
        """The settings, with a Wire before each server."""
        wires = {"EMAIL_IMAP_URL": imap, "EMAIL_SMTP_URL": smtp}
        return self.settings | {
            name: f"{self.settings[name].rpartition(':')[0]}:{wire.port}"
            for name, wire in wires.items()
        }

    def put(self, message, folder="INBOX", at=None, flags=()):
        data = message if isinstance(message, bytes) else message.as_bytes(policy=policy.SMTP)
        self.imap.append(folder, data, flags, at or datetime.now(UTC))

    def flags(self, folder="INBOX"):
        self.imap.select_folder(folder, readonly=True)
        return [set(flags) for flags in self.imap.get_flags(self.imap.search()).values()]

    def close(self):
        self.smtp.stop()
        self.imap.shutdown()


def letter(name="Ana Ruiz", email="ana@ruiz.example", subject="Order", body="Where is it?", **more):
    message = EmailMessage()
    headers = {
        "From": f"{name} <{email}>",
        "To": COMPANY,
        "Subject": subject,
        "Message-ID": f"<{uuid.uuid4()}@mail.example>",
    }
    for header, value in (headers | {k.replace("_", "-"): v for k, v in more.items()}).items():
        message[header] = value
    message.set_content(body)
    return message
