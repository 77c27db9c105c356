"""What helps an operator to get things right: check, doctor, explain and init."""
