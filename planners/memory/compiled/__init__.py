"""The memory of the code that Inductor generates for a scheduler graph."""
