"""Profiles and manifests: loading, validating and reloading them."""
