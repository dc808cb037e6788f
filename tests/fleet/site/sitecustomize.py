"""On PYTHONPATH, this gives every process the double of a node, a Slurm job's too."""

from microbench.runner import worker

worker.GPU_CLASS = "tests.fleet.doubles:NodeOfGpus"
