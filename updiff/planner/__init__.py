"""The planner preset: whole plans, learnt from land cover."""
