"""From a site and a plan of any size to the result. `predictor.py` is the one pipeline."""
