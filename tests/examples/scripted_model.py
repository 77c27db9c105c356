"""An OpenAI-compatible endpoint on loopback that answers from a script."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def reply_to(message, body, **changes):
    """The arguments of send_message for a reply."""
    return {
        "to": [message["from"]["email"]],
        "subject": f"Re: {message['subject']}",
        "body": body,
        "in_reply_to": message["id"],
        **changes,
    }


@contextmanager
def scripted_model(script, *, in_words=lambda chat: False, read=json.loads):
    """`script(message, chat)` gives send_message's arguments (a dict or raw text), or None to stop.
    For another tool it gives a pair of the tool's name and its arguments. Where
    `in_words(chat)` holds, it gives the text of the model's answer. `read` makes `message` of the
    chat's second turn.

    Yields `url`, for OPENAI_BASE_URL, and the `requests` that it was sent.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path != "/v1/chat/completions":
                self.send_error(404)
                return
            requests.append(request | {"authorization": self.headers["Authorization"]})
            chat = request["messages"]
            arguments = script(read(chat[1]["content"]), chat)
            turn = {"role": "assistant", "content": "I leave this to a person."}
            if in_words(chat):
                turn["content"] = arguments
            elif arguments is not None:
                name, arguments = (
                    arguments if type(arguments) is tuple else ("send_message", arguments)
                )
                text = arguments if isinstance(arguments, str) else json.dumps(arguments)
                function = {"name": name, "arguments": text}
                call = {"id": f"call-{len(chat)}", "type": "function", "function": function}
                turn = {"role": "assistant", "content": None, "tool_calls": [call]}
            why = "tool_calls" if "tool_calls" in turn else "stop"
            answer = {"id": f"chat-{len(chat)}", "object": "chat.completion", "created": 1}
            answer |= {"model": "scripted", "choices": [{"index": 0, "message": turn}]}
            answer["choices"][0]["finish_reason"] = why
            body = json.dumps(answer).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield SimpleNamespace(
                url=f"http://127.0.0.1:{server.server_port}/v1", requests=requests
            )
        finally:
            server.shutdown()
