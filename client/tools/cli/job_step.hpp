#pragma once

#include "common/base/process.hpp"

namespace fallow::cli {

/// An srun that starts an executor on each of this job's nodes, which last until its input ends.
Command job_step(int nodes, const std::string& config, const std::string& key_variable);

}  // namespace fallow::cli
