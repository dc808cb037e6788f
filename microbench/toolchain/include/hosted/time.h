// It is empty, since kernels often include it and use none of it. Source that does use it goes to nvcc.
