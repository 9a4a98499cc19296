"""The elementwise kernels on CUDA. No CUDA library is imported until a device array arrives."""
