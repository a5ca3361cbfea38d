"""Scoring folders of predictions as the paper does. Nothing here knows how they were made."""
