"""A real mailbox, over IMAP and SMTP. Simulation mode never imports this package."""
