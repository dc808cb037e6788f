"""The Numba kernels of the development cases."""

import math

from numba import cuda, float32, int32

TILE = 16


@cuda.jit(lineinfo=True)
def axpy(out, x, y, a):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = a * x[i] + y[i]


@cuda.jit(lineinfo=True)
def jacobi_swapped(out, u):
    # The fastest thread index selects the row, so a warp walks down a column.
    i, j = cuda.grid(2)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = float32(0.25) * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@cuda.jit(lineinfo=True)
def matmul_tiled(c, a, b):
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    col, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x] = a[row, start + x] if row < a.shape[0] and start + x < a.shape[1] else float32(0)
        b_tile[y, x] = b[start + y, col] if start + y < b.shape[0] and col < b.shape[1] else float32(0)
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        cuda.syncthreads()
    if row < c.shape[0] and col < c.shape[1]:
        c[row, col] = total


@cuda.jit(lineinfo=True)
def softmax_thread_per_row(out, x):
    row = cuda.grid(1)
    if row >= x.shape[0]:
        return
    largest = x[row, 0]
    for j in range(1, x.shape[1]):
        largest = max(largest, x[row, j])
    total = float32(0)
    for j in range(x.shape[1]):
        total += math.exp(x[row, j] - largest)
    for j in range(x.shape[1]):
        out[row, j] = math.exp(x[row, j] - largest) / total


@cuda.jit(lineinfo=True)
def mandelbrot(out, left, top, step, limit):
    x, y = cuda.grid(2)
    if y < out.shape[0] and x < out.shape[1]:
        c = complex(left + x * step, top + y * step)
        z = 0j
        count = 0
        while count < limit and z.real * z.real + z.imag * z.imag < 4.0:
            z = z * z + c
            count += 1
        out[y, x] = count


@cuda.jit(lineinfo=True)
def collatz(steps, starts, limit):
    i = cuda.grid(1)
    if i < starts.size:
        value = starts[i]
        count = 0
        while value != 1 and count < limit:
            value = value // 2 if value % 2 == 0 else 3 * value + 1
            count += 1
        steps[i] = count


@cuda.jit(lineinfo=True)
def column_means(out, x):
    col = cuda.grid(1)
    if col < x.shape[1]:
        total = float32(0)
        for row in range(x.shape[0]):
            total += x[row, col]
        out[col] = total / float32(x.shape[0])


@cuda.jit(lineinfo=True)
def scan_tree(out, x):
    """An exclusive scan of each 512 values by 256 threads, whose strides double and so collide in the banks."""
    tree = cuda.shared.array(512, int32)
    t = cuda.threadIdx.x
    start = cuda.blockIdx.x * 512
    tree[t] = x[start + t]
    tree[t + 256] = x[start + t + 256]
    for level in range(9):
        cuda.syncthreads()
        right = ((2 * t + 2) << level) - 1
        if right < 512:
            tree[right] += tree[right - (1 << level)]
    if t == 0:
        tree[511] = 0
    for level in range(8, -1, -1):
        cuda.syncthreads()
        right = ((2 * t + 2) << level) - 1
        if right < 512:
            left = right - (1 << level)
            below = tree[left]
            tree[left] = tree[right]
            tree[right] += below
    cuda.syncthreads()
    out[start + t] = tree[t]
    out[start + t + 256] = tree[t + 256]


@cuda.jit(lineinfo=True)
def histogram_few_blocks(bins, x, low, width):
    counts = cuda.shared.array(128, int32)
    t = cuda.threadIdx.x
    if t < 128:
        counts[t] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        position = (x[i] - low) / width
        if float32(0) <= position < float32(128):
            cuda.atomic.add(counts, int32(position), 1)
    cuda.syncthreads()
    if t < 128:
        cuda.atomic.add(bins, t, counts[t])
