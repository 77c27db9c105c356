"""One call's way through the gateway. Start reading at gate.py."""
