import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.held_connector import HeldConnector
from tests.stack import mail

TRACE, PARENT = "ab" * 16, "cd" * 8


def test_metrics_count_calls_time_and_open_proposals(stack):
    stack.agent().send()
    stack.agent(commitment_mode="review").send()
    lines = httpx.get(f"{stack.url}/metrics").text.splitlines()
    assert {
        'hap_calls_total{decision="allow",state="executed"} 1.0',
        'hap_calls_total{decision="review",state="pending"} 1.0',
        'hap_connector_seconds_count{connector="email"} 1.0',
        "hap_added_seconds_count 2.0",
        "hap_open_proposals 1.0",
        "hap_unknown_outcomes 0.0",
    } <= set(lines)
    forwarded = httpx.get(f"{stack.url}/metrics", headers={"X-Forwarded-For": "127.0.0.1"})
    assert forwarded.status_code == 401


def test_with_a_public_address_metrics_need_their_token(new_stack):
    for token, expected in (("", [401, 401]), ("scrape", [401, 200])):
        stack = new_stack(HAP_PUBLIC_URL="https://gw.example.com", HAP_METRICS_TOKEN=token)
        stack.start_gateway()
        tries = [{}, {"Authorization": "Bearer scrape"}]
        assert [httpx.get(f"{stack.url}/metrics", headers=h).status_code for h in tries] == expected


def test_the_agents_trace_continues_to_the_connector(new_stack):
    exports = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            exports.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=[0.01], daemon=True).start()
        stack = new_stack(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.server_port}")
        with HeldConnector(stack.connector_port) as connector:
            stack.start_gateway()
            params = {"name": "send_message", "arguments": mail(body="A private sentence")}
            meta = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
            stack.agent().request("tools/call", params | {"_meta": meta})
            stack.gateway.stop()
        collector.shutdown()

    exported = ExportTraceServiceRequest.FromString(b"".join(exports))
    spans = {s.name: s for r in exported.resource_spans for c in r.scope_spans for s in c.spans}
    served, forwarded = spans["tools/call"], spans["connector email"]
    assert (served.trace_id.hex(), served.parent_span_id.hex()) == (TRACE, PARENT)
    assert forwarded.parent_span_id == served.span_id
    assert connector.calls[0]["_meta"]["traceparent"] == f"00-{TRACE}-{forwarded.span_id.hex()}-01"
    assert b"private" not in b"".join(exports)
