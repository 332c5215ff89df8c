"""Running a kernel over a forecast: on threads in memory, or as one Dask task per chunk."""
