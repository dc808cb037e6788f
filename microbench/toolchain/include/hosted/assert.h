// NVRTC defines assert itself.
