"""Wake-ups: telling an agent of each open message, with a key for that message's thread."""
