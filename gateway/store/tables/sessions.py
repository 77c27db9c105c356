"""Users' sign-in links and console sessions."""
