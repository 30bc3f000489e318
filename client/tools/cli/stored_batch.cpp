// The runner of a batch of Python calls.
#include <fcntl.h>
#include <unistd.h>

#include "client/agent/stored_calls.hpp"
#include "client/api/async_call.hpp"
#include "client/tools/cli/batch.hpp"
#include "client/tools/cli/commands.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

constexpr Bytes kLargestInJournal = 256 * kKiB;

class StoredTasks final : public Tasks {
 public:
  explicit StoredTasks(std::string folder) : folder_(std::move(folder)), calls_(folder_) {}

  [[nodiscard]] const agent::LeaseSetup& setup() const { return calls_.index().setup; }

  [[nodiscard]] std::size_t count() const override { return calls_.index().calls.size(); }
  [[nodiscard]] std::uint64_t number(std::size_t index) const override { return index; }
  [[nodiscard]] std::string name(std::size_t index) const override {
    return fmt::format("item {}", index);
  }

  void adjust(detail::Binding& binding) override {
    detail::Binding own = calls_.binding();
    own.meanwhile = binding.meanwhile;
    own.on_stdout = [](std::uint64_t /*worker*/, std::string_view bytes) {
      try {
        write_all(STDOUT_FILENO, bytes, "the batch's output");
      } catch (const Error& error) {
        notice(error.what());
      }
    };
    binding = std::move(own);
  }

  void start(std::size_t index, const Function& /*function*/, const Launch& launch) override {
    detail::CallInput input = calls_.input(index, room_);
    launch(input);
  }

  void finish(std::size_t index, const Function& /*function*/, detail::AsyncCall* async_call,
              Outcome& outcome) override {
    const Future<Buffer> call(async_call);
    const auto bytes = detail::CallAccess::reply(call);
    const agent::StoredReply reply({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    if (reply.bytes.size() <= kLargestInJournal) {
      outcome.item.result = reply.bytes;
    } else {
      const std::string path = folder_ + "/" + agent::file_name_of(index, agent::Part::result);
      Fd file = create_file(path, O_TRUNC, 0600);
      if (!file) fail_errno("write " + quote(path));
      write_all(file.get(), reply.bytes, quote(path));
      // A network file system reports a full quota only here.
      check_system(close(file.release()), "write " + quote(path));
      outcome.files.push_back(path);
      outcome.item.put_in_file(agent::Part::result);
    }
    if (reply.format == agent::Format::failure)
      fail(ErrorCode::function_threw, "{}", printable(reply.failure, "\n"));
  }

 private:
  std::string folder_;
  agent::StoredCalls calls_;
  std::string room_;
};

}  // namespace

int run_stored_calls() try {
  return as_batch_command([](BatchJournal* journal) {
    if (journal == nullptr) fail(ErrorCode::invalid_argument, "that option is for the agent alone");
    StoredTasks tasks(journal->folder());
    const auto& [lease, command, call] = tasks.setup();
    return run_batch({.lease = lease,
                      .workers = lease.workers,
                      .map = {false, call.timeout, call.retries},
                      .is_not_repeatable = !call.repeatable && call.retries == 0},
                     agent::StoredCalls::kFunction, tasks, journal);
  });
} catch (const std::exception& error) {
  notice(error.what());
  return exit_status(as_error(error));
}

}  // namespace fallow::cli
