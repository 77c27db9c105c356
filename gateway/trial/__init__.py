"""A trial: an agent at work on old mail, and the gateway's side of the record for its report."""
