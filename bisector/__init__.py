"""Find the PyTorch build that changed a behaviour."""
