"""Time fastpg against tuned NumPy, SciPy and JAX programs. See docs/speed.md."""
