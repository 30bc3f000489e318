#include "client/agent/stored_calls.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

std::string_view text_in(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

CallWriter::CallWriter(std::string folder)
    : folder_(std::move(folder)), file_(create_file(folder_ + "/calls.data", O_TRUNC)) {
  if (!file_) fail_errno("write in " + quote(folder_));
}

CallIndex::Extent CallWriter::write(std::span<const ByteView> pieces) {
  const std::uint64_t offset = size_;
  for (const ByteView piece : pieces) {
    size_ += piece.size();
    if (unwritten_.size() + piece.size() <= kMiB) {
      unwritten_ += text_in(piece);
      continue;
    }
    write_all(file_.get(), unwritten_, "in " + quote(folder_));
    write_all(file_.get(), text_in(piece), "in " + quote(folder_));
    unwritten_.clear();
  }
  return {offset, size_ - offset};
}

std::uint32_t CallWriter::add_head(std::string_view bytes,
                                   std::span<const detail::BorrowedSpan> lent) {
  CallIndex::Head head{write(std::array{std::as_bytes(std::span(bytes))})};
  for (const detail::BorrowedSpan& span : lent)
    head.lent.emplace_back(write(std::array{ByteView(span.bytes)}), span.remote_span_at);
  index_.heads.push_back(std::move(head));
  return static_cast<std::uint32_t>(index_.heads.size() - 1);
}

void CallWriter::add_call(std::uint32_t head, std::span<const ByteView> tail) {
  index_.calls.emplace_back(head, write(tail));
}

void CallWriter::finish(const LeaseSetup& setup, const std::string& name) {
  write_all(file_.get(), std::exchange(unwritten_, ""), "in " + quote(folder_));
  check_system(fsync(file_.get()), "write in " + quote(folder_));
  index_.setup = setup;
  index_.name = name;
  write_file(folder_ + "/calls", wire::encode(index_));
}

StoredCalls::StoredCalls(const std::string& folder)
    : index_(wire::decode<CallIndex>(read_file(folder + "/calls"))) {
  const std::string path = folder + "/calls.data";
  const Fd file(check_system(open(path.c_str(), O_RDONLY | O_CLOEXEC), "read " + quote(path)));
  if (const std::size_t size = file_size(file.get()); size > 0)
    data_ = Mapping::shared(file.get(), 0, size, Mapping::Access::read);
}

detail::Binding StoredCalls::binding() const {
  return {.command = index_.setup.command,
          .function = kFunction,
          .name_call = [name = index_.name](auto /*function*/, auto /*input*/) { return name; }};
}

ByteSpan StoredCalls::at(CallIndex::Extent extent) const {
  if (extent.size > data_.size() || extent.offset > data_.size() - extent.size)
    fail(ErrorCode::bad_code, "its stored calls are damaged. Submit them again");
  return data_.bytes().subspan(extent.offset, extent.size);
}

detail::CallInput StoredCalls::input(std::size_t call, std::string& room,
                                     std::string_view more) const {
  const auto& [number, tail] = index_.calls.at(call);
  const CallIndex::Head& head = index_.heads.at(number);
  room.assign(text_in(at(head.bytes))).append(text_in(at(tail))).append(more);
  detail::CallInput input{.bytes = std::as_bytes(std::span(room))};
  for (const auto& [extent, place] : head.lent) input.borrowed_spans.push_back({at(extent), place});
  return input;
}

StoredReply::StoredReply(std::string_view reply) {
  // It ends with the text, the length of that, and the format.
  constexpr std::size_t kEnding = sizeof(std::uint32_t) + 1;
  const std::size_t end = reply.size() - std::min(reply.size(), kEnding);
  const std::size_t length =
      std::min<std::size_t>(wire::decode<std::uint32_t>(reply.substr(end)), end);
  format = static_cast<Format>(reply.back());
  bytes = reply.substr(0, end - length);
  failure = reply.substr(end - length, length);
}

}  // namespace fallow::agent
