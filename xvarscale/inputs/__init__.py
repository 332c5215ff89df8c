"""Reading labels: roles, pairing, units and archives."""
