"""Training: one loop (`loop`), and a task with its examples for each thing that it trains."""
