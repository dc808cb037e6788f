"""From source to checked machine code. Needs no GPU, and loads no CUDA library until it compiles."""
