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
    write_all(spill(head.task, found->second, head.kind).get(), bytes,
              quote(path_of_(head.task, head.kind)));
  } catch (const Error& error) {
    found->second.failure = error;
  }
}

const Fd& ToolOutput::spill(std::uint64_t task, Files& files, ToolFrame::Kind kind, int flags) {
  Fd& file = files.streams[kind];
  if (file) return file;
  const auto before = files.held.extract(kind);
  if (before) room_ += before.mapped().size();
  const std::string path = path_of_(task, kind);
  file = create_file(path, flags | O_APPEND, mode_);
  if (!file) fail_to_write(path);
  if (before) write_all(file.get(), before.mapped(), quote(path));
  return file;
}

void ToolOutput::go_on_with_files(std::uint64_t task) {
  const std::lock_guard lock(mutex_);
  for (const auto kind : kStreams) spill(task, tasks_[task], kind, 0);
}

std::vector<std::uint64_t> ToolOutput::publish() {
  const std::lock_guard lock(mutex_);
  std::vector<std::uint64_t> printing;
  for (auto& [task, files] : tasks_) {
    if (!std::exchange(files.is_long, true) || files.failure) continue;
    for (const auto kind : kStreams) {
      if (files.held.contains(kind) && !files.held.at(kind).empty()) spill(task, files, kind);
    }
    if (!files.streams.empty()) printing.push_back(task);
  }
  return printing;
}

std::optional<std::vector<std::string>> ToolOutput::files_with(
    std::uint64_t task, const std::array<std::uint64_t, 2>& sizes) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> paths;
  const auto found = tasks_.find(task);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0) continue;
    if (found == tasks_.end() || found->second.failure ||
        file_size(spill(task, found->second, kStreams[i]).get()) < sizes[i])
      return {};
    paths.push_back(path_of_(task, kStreams[i]));
  }
  return paths;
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
