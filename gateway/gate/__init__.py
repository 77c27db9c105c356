"""One call's way through the gateway. Start reading at pipeline.py."""
