"""Training the networks. Start at `ensemble.py`. Prediction never imports this package."""
