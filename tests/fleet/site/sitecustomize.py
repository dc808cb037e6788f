"""When this folder is on PYTHONPATH, every process, a Slurm job included, uses the test double of a node."""

from microbench.runner import worker

worker.GPU_CLASS = "tests.fleet.doubles:NodeOfGpus"
