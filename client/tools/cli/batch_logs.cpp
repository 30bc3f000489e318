#include "client/tools/cli/batch_logs.hpp"

#include <filesystem>
#include <set>

#include "client/agent/agent_client.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

using agent::Item;
using agent::Part;

struct LogsArguments {
  std::string name;
  std::optional<std::uint64_t> item;
  bool follows = false;
  bool tags = false;
};

class Logs {
 public:
  explicit Logs(const LogsArguments& arguments)
      : arguments_(arguments), batch_(agent_.ask(agent::GetBatch{arguments.name})) {}

  void print_all() {
    const std::string folder = agent_.folder().files(batch_.info.folder);
    FileTail out(folder + "/stdout", STDOUT_FILENO);
    FileTail errors(folder + "/stderr", STDERR_FILENO, batch_.log_start);
    for (;; await_more()) {
      print_finished();
      out.print_more();
      errors.print_more();
      if (!arguments_.follows || batch_.has_ended()) break;
    }
  }

  void print_one(std::uint64_t number) {
    for (;; await_more()) {
      const std::vector<Item> found =
          agent_.ask(agent::ReadItems{arguments_.name, number, false, 1});
      const bool has_finished = !found.empty() && found[0].number == number;
      if (has_finished && offsets_[0] + offsets_[1] == 0) {
        print(found[0]);
      } else {
        print_growth(has_finished ? found[0] : running(number));
      }
      if (has_finished && !found[0].failure.empty()) notice(found[0].failure);
      if (has_finished) return;
      if (batch_.has_ended() && batch_.done + batch_.failed == batch_.info.count)
        fail(ErrorCode::invalid_argument, "{} has no item {}", quote(batch_.name), number);
      if (!arguments_.follows || batch_.has_ended())
        return notice(fmt::format("item {} has not finished", number));
    }
  }

 private:
  static constexpr std::array kStreams{std::pair(Part::out, STDOUT_FILENO),
                                       std::pair(Part::errors, STDERR_FILENO)};

  /// It has no tag, which only its runner knows.
  static Item running(std::uint64_t number) {
    Item item{.number = number, .tag = std::to_string(number)};
    for (const auto& [part, fd] : kStreams) item.put_in_file(part);
    return item;
  }

  void await_more() {
    batch_ = agent_.ask(
        agent::GetBatch{arguments_.name, batch_.done + batch_.failed + 1, agent::Cluster::here()});
  }

  [[nodiscard]] std::string path_of(const Item& item, Part part) const {
    return agent_.folder().file_of(batch_.info, item.number, part);
  }

  void print(const Item& item) const {
    agent_.folder().check_output(batch_.info, item);
    for (const auto& [part, fd] : kStreams) {
      ItemPrinter printer(
          fd, batch_.info.tags || arguments_.tags ? std::optional(item.tag) : std::nullopt);
      if (!item.is_in_file(part)) {
        printer.print(part == Part::out ? item.out : item.errors);
      } else if (printer.print_file(path_of(item, part)) == 0 &&
                 item.state == agent::ItemState::done &&
                 !std::filesystem::exists(path_of(item, part))) {
        fail(ErrorCode::system, "{} has been moved or removed", quote(path_of(item, part)));
      }
      printer.end();
    }
  }

  /// Of an item that starts again, it leaves out as many bytes as it has printed.
  void print_growth(const Item& item) {
    for (std::size_t i = 0; i < kStreams.size(); ++i) {
      const auto& [part, fd] = kStreams[i];
      ItemPrinter printer(fd, {});
      if (item.is_in_file(part)) {
        offsets_[i] = printer.print_file(path_of(item, part), offsets_[i]);
      } else {
        const std::string_view text = part == Part::out ? item.out : item.errors;
        printer.print(text.substr(std::min(offsets_[i], text.size())));
      }
    }
  }

  /// Those that have finished since the last time. With no more to come, the running ones too.
  void print_finished() {
    const bool by_sequence = arguments_.follows && !batch_.info.in_order;
    const bool has_gaps = !arguments_.follows || batch_.has_ended();
    std::set<std::uint64_t> unfinished;
    if (!arguments_.follows)
      unfinished.insert(batch_.activity.printing.begin(), batch_.activity.printing.end());
    const auto print_unfinished_before = [&](std::uint64_t number) {
      while (!unfinished.empty() && *unfinished.begin() < number)
        print(running(unfinished.extract(unfinished.begin()).value()));
      unfinished.erase(number);
    };
    for (std::vector<Item> page;
         !(page = agent_.ask(agent::ReadItems{arguments_.name, from_, by_sequence})).empty();) {
      for (const Item& item : page) {
        if (!by_sequence && !has_gaps && item.index != next_index_) return;
        print_unfinished_before(item.number);
        print(item);
        from_ = (by_sequence ? item.sequence : item.number) + 1;
        next_index_ = item.index + 1;
      }
    }
    print_unfinished_before(UINT64_MAX);
  }

  const LogsArguments& arguments_;
  agent::AgentClient agent_;
  agent::BatchStatus batch_;
  std::uint64_t from_ = 0;
  std::uint64_t next_index_ = 0;
  std::array<std::uint64_t, 2> offsets_{};  ///< Of one item's streams.
};

}  // namespace

void add_logs(const CommandLine& line) {
  const auto arguments = std::make_shared<LogsArguments>();
  line.option("NAME", "", arguments->name, "From `fallow batches`");
  line.option("[ITEM]", "",
              into(arguments->item,
                   [](const std::string& text) {
                     const auto number = to_number<std::int64_t>(text);
                     if (number.value_or(-1) < 0)
                       fail(ErrorCode::invalid_argument, "{} is no item's number", quote(text));
                     return static_cast<std::uint64_t>(*number);
                   }),
              "The number of a line, of a row, or in an array");
  line.flag("-f,--follow", arguments->follows, "Go on until it has ended");
  line.flag("--tag", arguments->tags, "Start each line with its item's values and a tab");
  line.action([arguments] {
    Logs logs(*arguments);
    arguments->item ? logs.print_one(*arguments->item) : logs.print_all();
    return 0;
  });
}

}  // namespace fallow::cli
