"""The paper's seven rivals. `methods.METHODS` lists them; the core imports none of this."""
