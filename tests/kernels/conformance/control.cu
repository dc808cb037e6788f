// Barriers, divergence and calls. These kernels get random bits as input.

KERNEL(barrier_exchange) {
    __shared__ u64 cells[256];
    EACH_COLUMN {
        cells[TID] = IN(0);
        __syncthreads();
        OUT(0) = cells[255 - TID];
        OUT(1) = cells[IN(1) & 255];
        __syncthreads();
    }
}

KERNEL(barrier_tree_sum) {
    __shared__ u64 cells[256];
    EACH_COLUMN {
        cells[TID] = IN(0);
        __syncthreads();
        for (u32 step = 128; step; step /= 2) {
            if (TID < step) cells[TID] += cells[TID + step];
            __syncthreads();
        }
        OUT(0) = cells[0];
        OUT(1) = cells[TID];
        __syncthreads();
    }
}

KERNEL(barrier_count_and_or) {
    EACH_COLUMN {
        // Over the passes, it holds for no thread, for one, for about half, and for all.
        bool p = pass == 1 ? TID == 77 : pass == 2 ? IN(0) & 1 : pass == 3;
        OUT(0) = __syncthreads_count(p);
        u32 all = __syncthreads_and(p) != 0, any = __syncthreads_or(p) != 0;
        OUT(1) = join(all, any);
    }
}

KERNEL(barrier_named_groups) {
    __shared__ u64 cells[256];
    EACH_COLUMN {
        u32 id = 1 + TID / 64, count;
        cells[TID] = IN(0);
        asm volatile("bar.sync %0, 64;" ::"r"(id) : "memory");
        OUT(0) = cells[TID ^ 63];
        asm volatile("{ .reg .pred p; setp.lt.s32 p, %2, 0; bar.red.popc.u32 %0, %1, 64, p; }"
                     : "=r"(count) : "r"(id), "r"((u32)IN(1)) : "memory");
        OUT(1) = count;
    }
}

KERNEL(barrier_arrive) {
    __shared__ u64 cells[128];
    EACH_COLUMN {
        if (TID < 128) {
            cells[TID] = IN(0);
            asm volatile("bar.arrive 1, 256;" ::: "memory");
            OUT(1) = IN(1);
        } else {
            asm volatile("bar.sync 1, 256;" ::: "memory");
            OUT(0) = cells[255 - TID];
        }
        __syncthreads();
    }
}

KERNEL(barrier_after_warps_exit) {
    __shared__ u64 cells[256];
    if (TID >= 160) return;
    cells[TID] = in[TID];
    __syncthreads();
    out[TID] = cells[159 - TID];
}

KERNEL(barrier_after_lanes_exit) {
    __shared__ u64 cells[256];
    if (TID % 3 == 1 || TID > 201) return;
    cells[TID] = in[TID];
    __syncthreads();
    out[TID] = cells[(201 - TID) / 3 * 3];
}

KERNEL(branch_nested) {
    EACH_COLUMN {
        u64 a = IN(0);
        if (a & 1) {
            if (a & 2) OUT(0) = IN(1) / (a >> 40 | 1);
            else if (a & 4) OUT(1) = IN(2) * a;
        } else if (a & 8 && IN(3) & 1) {
            OUT(0) = IN(2) % 1000003;
        }
        OUT(1) += a;
    }
}

KERNEL(loop_divergent_trip_count) {
    EACH_COLUMN {
        u32 a = IN(0), trips = IN(1) & 31;
        for (u32 n = 0; n < trips; ++n) a = a * 1664525 + (u32)in[n];
        OUT(0) = a;
    }
}

KERNEL(loop_break_continue) {
    EACH_COLUMN {
        u32 a = IN(0), sum = 0, n = 0;
#pragma unroll 1
        for (; n < 24; ++n) {
            a = a * 1664525 + 1013904223;
            if (a >> 30 == 0) continue;
            sum += in[a >> 22];
            if (sum >> 28 == 3) break;
            sum ^= in[1024 + (sum >> 22)];
        }
        OUT(0) = sum;
        OUT(1) = n;
    }
}

KERNEL(loop_nested_exit) {
    EACH_COLUMN {
        u32 a = IN(0), steps = 0;
#pragma unroll 1
        for (u32 outer = 0; outer < 5; ++outer) {
#pragma unroll 1
            for (u32 inner = 0; inner < 6; ++inner) {
                a = a * 69069 + (u32)in[a >> 22];
                ++steps;
                if (a >> 27 == 0) goto done;
                if (a >> 29 == 1) break;
            }
            a ^= in[2048 + (a & 1023)];
        }
        steps += 1000;
    done:
        OUT(0) = a;
        OUT(1) = steps;
    }
}

KERNEL(loop_early_return) {
    EACH_COLUMN {
        u32 a = IN(0);
#pragma unroll 1
        for (u32 n = 0; n < 6; ++n) {
            a = a * 69069 + 1;
            OUT(0) = a;
            if (a >> 27 == 0) return;
        }
        OUT(1) = pass + 1;
    }
}

__device__ __forceinline__ u64 dispatch(u32 selector, u64 a, const u64* in) {
    switch (selector) {
        case 0: return a + in[5];
        case 1: return a * in[a & 255];
        case 2: a ^= in[7];  // falls through
        case 3: return a >> (in[9] & 31);
        case 4: return __brevll(a) - in[11];
        case 5: return a / 7 + in[13];
        case 6: return __popcll(a & in[15]);
        case 7: return a % 1001 * in[17];
        case 8: return min(a, in[19]);
        case 9: return __umul64hi(a, in[21]);
        case 10: return a | in[a >> 56];
        case 11: return __clzll(a) ^ in[23];
        default: return ~a;
    }
}

KERNEL(switch_divergent) {
    EACH_COLUMN OUT(0) = dispatch(IN(0) & 15, IN(1), in);
}

KERNEL(switch_uniform) {
    EACH_COLUMN {
#pragma unroll 1
        for (u32 n = 0; n < 13; ++n) OUT(0) += dispatch(n, IN(1), in);
    }
}

KERNEL(branch_indexed) {
    EACH_COLUMN {
        u32 a = IN(1);
        asm volatile(
            "{ targets: .branchtargets A, B, C, D; brx.idx %1, targets;"
            "A: add.u32 %0, %0, 7; bra E; B: mul.lo.u32 %0, %0, 11; C: brev.b32 %0, %0; bra E;"
            "D: popc.b32 %0, %0; E: }"
            : "+r"(a) : "r"((u32)IN(0) & 3));
        OUT(0) = a;
    }
}

__device__ __noinline__ u64 mix(u64 a, u32 b) { return a & 1 ? a * b + 3 : a / (b | 1); }
__device__ __noinline__ u64 mix_twice(u64 a, u32 b) { return mix(a >> 1, b) ^ mix(a >> 2, ~b); }
__device__ __noinline__ void fill(u32* values, u32 seed) {
    for (u32 n = 0; n < 8; ++n) values[n] = seed = seed * 69069 + n;
}
// The depth is at most 5, far within the default stack.
__device__ __noinline__ u32 recurse(u32 depth, u32 a) {
    if (depth < 2) return a + depth;
    return recurse(depth - 1, a * 3) * 5 ^ recurse(depth - 2, a + 7) + a;
}

KERNEL(call_noinline) {
    EACH_COLUMN {
        OUT(0) = mix(IN(0), IN(1));
        if (IN(2) & 1) OUT(1) = mix_twice(IN(3), IN(1));
    }
}

KERNEL(call_with_local_pointer) {
    EACH_COLUMN {
        u32 values[8];
        fill(values, IN(0));
        OUT(0) = values[IN(1) & 7];
    }
}

KERNEL(call_recursive) {
    EACH_COLUMN OUT(0) = recurse(IN(0) % 6, IN(1));
}

KERNEL(fences_and_sleep) {
    EACH_COLUMN {
        volatile u64* cell = &OUT(0);
        *cell = IN(0);
        __threadfence_block();
        *cell = *cell + 1;
        __threadfence();
        asm volatile("fence.acq_rel.cta; fence.acq_rel.gpu;" ::: "memory");
        __nanosleep(20);
        __threadfence_system();
        OUT(1) = *cell;
    }
}

// There are too few registers for the values that stay live, so some are spilled.
KERNEL_OF_32_REGISTERS(register_spills) {
    u64 values[24], sum = 0;
#pragma unroll
    for (u32 k = 0; k < 24; ++k) values[k] = ((const volatile u64*)in)[TID + 128 * k];
#pragma unroll
    for (u32 k = 0; k < 24; ++k) sum = sum * values[23 - k] + ((const volatile u64*)in)[sum & 4095];
#pragma unroll
    for (u32 k = 0; k < 24; ++k) sum = sum * 3 ^ values[k];
    out[TID] = sum;
}
