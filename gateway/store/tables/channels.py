"""What the approval webhook and the chat have been told."""
