#pragma once

#include <map>

#include "client/tools/cli/batch.hpp"

/// Hands a batch to the agent, in place of running it.
namespace fallow::cli {

/// What a command has read, by names of its own. Its runner gets them in place of the files.
using KeptInputs = std::map<std::string, std::string>;

/// Prints the batch's name once it is on disk.
int detach(const BatchOptions& options, agent::Draft& draft, const KeptInputs& inputs,
           agent::BatchInfo info);

KeptInputs read_kept_inputs(const BatchJournal& journal);

}  // namespace fallow::cli
