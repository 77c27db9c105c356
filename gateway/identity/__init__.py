"""Who is who: users, agents, their credentials, and signing in."""
