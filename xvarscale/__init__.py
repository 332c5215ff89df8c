"""Correct the spread of probabilistic forecasts."""
