#pragma once

// All that a caller needs. Include this, and not its parts.
#include <fallow/lease.hpp>
#include <fallow/map.hpp>
#include <fallow/task.hpp>
#include <fallow/wait.hpp>
