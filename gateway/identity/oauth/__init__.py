"""The OAuth server for agents. Authlib speaks the protocol; all state is in the database."""
