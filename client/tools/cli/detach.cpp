#include "client/tools/cli/detach.hpp"

#include "client/agent/agent_client.hpp"
#include "client/agent/submission.hpp"
#include "client/lease/lease_spec.hpp"
#include "client/tools/cli/files.hpp"
#include "common/base/filesystem.hpp"

namespace fallow::cli {
namespace {

using InputList = std::vector<std::pair<std::string, std::string>>;

}  // namespace

int detach(const BatchOptions& options, agent::Draft& draft, const KeptInputs& inputs,
           agent::BatchInfo info) {
  // What would refuse its lease is said now, while somebody is looking.
  LeaseOptions lease = options.lease;
  lease.wait = std::max(lease.wait, Duration(0));
  const client::LeaseSpec checked(lease, {});
  if (!options.output_folder.empty()) prepare_folder(options.output_folder);
  write_file(draft.path() + "/inputs", wire::encode(InputList(inputs.begin(), inputs.end())));
  fmt::print("{}\n", agent::submit(draft, options.name, std::move(info), options.arguments,
                                   detail::Inheritance::current()));
  return 0;
}

KeptInputs read_kept_inputs(const BatchJournal& journal) {
  auto list = wire::decode<InputList>(read_file(journal.folder() + "/inputs", SIZE_MAX - 1));
  return {std::make_move_iterator(list.begin()), std::make_move_iterator(list.end())};
}

}  // namespace fallow::cli
