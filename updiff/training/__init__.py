"""One loop (`loop.py`), the paper's two losses, and a run's folder."""
