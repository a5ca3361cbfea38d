"""Every method by name: its stages, its model from a folder, and their comparison."""
