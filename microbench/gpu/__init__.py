"""All calls to the CUDA driver are in this package. The CUDA libraries load when a card is opened, not on import."""

from microbench.gpu import graphs as graphs
from microbench.gpu import native as native
