"""What labels and attributes mean: roles, units, calendars and projections."""
