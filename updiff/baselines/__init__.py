"""The paper's seven rivals. `networks.NETWORKS` lists them."""
