"""The planner preset, which is the bundled model: whole plans, learnt from land cover."""
