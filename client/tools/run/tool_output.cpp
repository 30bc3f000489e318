#include "client/tools/run/tool_output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "client/tools/cli/files.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {

void ToolOutput::add(std::uint64_t worker, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  std::string_view rest = unread_[worker].append(bytes);
  for (ToolFrame head; rest.size() >= sizeof head;
       rest.remove_prefix(sizeof head + head.size + 1)) {
    std::memcpy(static_cast<void*>(&head), rest.data(), sizeof head);
    if (rest.size() <= sizeof head + head.size) break;
    on_frame(worker, head, rest.substr(sizeof head, head.size));
  }
  unread_[worker] = std::string(rest);
  if (rest.empty()) unread_.erase(worker);
}

void ToolOutput::on_frame(std::uint64_t worker, const ToolFrame& head, std::string_view bytes) {
  if (head.kind == ToolFrame::Kind::begin) {
    Files& files = tasks_[head.task];
    files.worker = worker;
    ToolStart& start = files.start.emplace();
    bytes.copy(reinterpret_cast<char*>(&start), sizeof start);
    start.node.back() = '\0';
    // What an earlier try has printed since its checkpoint.
    const auto kept_of = [&](ToolFrame::Kind kind) {
      return start.kept[kind == ToolFrame::Kind::out ? 0 : 1];
    };
    for (const auto& [kind, file] : files.streams)
      std::ignore = ftruncate(file.get(), static_cast<off_t>(kept_of(kind)));
    for (auto& [kind, text] : files.held) {
      room_ += text.size();
      text = text.substr(0, kept_of(kind));
      room_ -= text.size();
    }
    return;
  }
  const auto found = tasks_.find(head.task);
  if (found == tasks_.end() || found->second.worker != worker || found->second.failure) return;
  Held& held = found->second.held;
  if (held.contains(head.kind) && bytes.size() <= room_) {
    held[head.kind] += bytes;
    room_ -= bytes.size();
    return;
  }
  try {
    if (head.kind != ToolFrame::Kind::out && head.kind != ToolFrame::Kind::errors)
      return on_files_(head, bytes);
    const auto before = held.extract(head.kind);
    if (before) room_ += before.mapped().size();
    const std::string path = path_of_(head.task, head.kind);
    Fd& file = found->second.streams[head.kind];
    if (!file)
      file.reset(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666));
    if (!file) fail_to_write(path);
    if (before) write_all(file.get(), before.mapped(), quote(path));
    write_all(file.get(), bytes, quote(path));
  } catch (const Error& error) {
    found->second.failure = error;
  }
}

void ToolOutput::begin(std::uint64_t task, const ToolStart& start) {
  const std::lock_guard lock(mutex_);
  on_frame(UINT64_MAX, {task}, {reinterpret_cast<const char*>(&start), sizeof start});
}

ToolOutput::Ended ToolOutput::finish(std::uint64_t task) {
  const std::lock_guard lock(mutex_);
  auto files = tasks_.extract(task);
  if (!files) return {Files().held, {}};
  for (const auto& [kind, text] : files.mapped().held) room_ += text.size();
  if (files.mapped().failure) throw Error(*files.mapped().failure);
  // A network file system reports a full quota only here.
  for (auto& [kind, file] : files.mapped().streams) {
    if (close(file.release()) != 0) fail_to_write(path_of_(task, kind));
  }
  return {std::move(files.mapped().held), files.mapped().start};
}

}  // namespace fallow::cli
