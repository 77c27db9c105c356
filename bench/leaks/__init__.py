"""How many copied details `other_customers` stops, and how many ordinary replies with them."""
