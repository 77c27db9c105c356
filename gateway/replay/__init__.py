"""What a draft mandate would have made of past calls. It changes nothing. Start at report.py."""
