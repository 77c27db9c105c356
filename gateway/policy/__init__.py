"""What is allowed. Pure: values in, a decision out. Start reading at decision.py."""
