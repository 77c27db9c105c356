"""People's decisions on calls, and the channels that ask for them."""
