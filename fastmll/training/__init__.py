"""What every scorer and stage trains with: the configuration, splits, a monitor, checkpoints."""
