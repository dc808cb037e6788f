// NVRTC declares printf itself.
