// Calls through function pointers. They have a module of their own, since they bring relocations with them.

typedef u32 (*Operation)(u32, u32);

__device__ __noinline__ u32 scaled_sum(u32 a, u32 b) { return a * 3 + b; }
__device__ __noinline__ u32 quotient(u32 a, u32 b) { return a / (b >> 20 | 1); }
__device__ __noinline__ u32 reversed(u32 a, u32 b) { return __brev(a) ^ b; }
__device__ __noinline__ u32 repeated(u32 a, u32 b) {
    for (u32 n = 0; n < (b & 7); ++n) a = a * 69069 + 1;
    return a;
}

__device__ Operation operations[4] = {scaled_sum, quotient, reversed, repeated};

KERNEL(call_selected_pointer) {
    EACH_COLUMN {
        u32 selector = IN(0);
        Operation operation = selector & 1 ? scaled_sum : selector & 2 ? quotient : repeated;
        asm volatile("" : "+l"(operation));  // keeps the compiler from calling each directly
        OUT(0) = operation(IN(1), IN(2));
    }
}

KERNEL(call_pointer_from_table) {
    EACH_COLUMN {
        OUT(0) = operations[IN(0) & 3](IN(1), IN(2));
        OUT(1) = operations[pass](IN(1), IN(2));
    }
}
