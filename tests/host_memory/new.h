// These tests are a program of their own, since they replace operator new.
#pragma once

#include <cstddef>

inline std::size_t host_allocations = 0;
/// Once host_allocations has come to this, each further one fails.
inline std::size_t most_host_allocations = ~std::size_t{0};
