#pragma once

#if __cplusplus < 202002L
#error "fallow: this header needs C++20. Compile with -std=c++20"
#endif

// All that a caller needs. Include this, and not its parts.
#include <fallow/checkpoint.hpp>
#include <fallow/group.hpp>
#include <fallow/lease.hpp>
#include <fallow/loop.hpp>
#include <fallow/map.hpp>
#include <fallow/memory.hpp>
#include <fallow/named.hpp>
#include <fallow/ref.hpp>
#include <fallow/task.hpp>
#include <fallow/wait.hpp>
