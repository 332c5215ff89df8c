"""From labels to `Cases`: finding forecasts, and matching observations and models to them."""
