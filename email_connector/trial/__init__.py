"""Both ends of a trial: old mail into a simulation package, and exports into a report."""
