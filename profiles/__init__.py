"""The shipped profiles, manifests and example files."""
