"""Timings and skill scores. Run each as ``python -m benchmarks.NAME``."""
