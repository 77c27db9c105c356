"""The authority: it signs mandates, keeps the counts and issues tickets. It sees no content."""
