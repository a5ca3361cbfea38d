"""What every package outside the core uses: plans, devices, ranks and safe writing."""
