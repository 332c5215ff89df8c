"""Tables of observations or forecasts as Datasets: `files`, then `columns`, then `opening`."""
