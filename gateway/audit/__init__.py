"""The evidence: seal, export, verify, reconcile, replay."""
