// This folder substitutes for the C library's headers, which NVRTC lacks, so that pasted kernels compile.
#pragma once
#include <cuda/std/cstdint>

using cuda::std::int8_t, cuda::std::int16_t, cuda::std::int32_t, cuda::std::int64_t, cuda::std::intptr_t;
using cuda::std::uint8_t, cuda::std::uint16_t, cuda::std::uint32_t, cuda::std::uint64_t, cuda::std::uintptr_t;
