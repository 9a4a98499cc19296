"""What the PyTorch and JAX adapters share. Nothing here imports a framework."""
