"""Who may do what (permissions.py), and the use cases that the console and the commands share."""
