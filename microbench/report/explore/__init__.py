"""What the interactive lab shows: benchmarks, PTX, machine code, and a browser of stored runs."""
