"""What is known of connectors."""
