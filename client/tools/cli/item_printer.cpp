#include "client/tools/cli/item_printer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "client/tools/cli/interrupts.hpp"
#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::cli {
namespace {

constexpr std::size_t kPrintedAtOnce = 64 * kKiB;

}  // namespace

void ItemPrinter::print(std::string_view text) {
  if (!tag_) return write(text);
  std::string tagged;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    if (is_at_start_) tagged.append(*tag_).push_back('\t');
    tagged += line;
    is_at_start_ = line.ends_with('\n');
    text.remove_prefix(line.size());
    if (text.empty() || tagged.size() >= kPrintedAtOnce) write(std::exchange(tagged, ""));
  }
}

std::uint64_t ItemPrinter::print_file(const std::string& path, std::uint64_t offset) {
  Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  // NFS remembers that a file was not there, until its folder is opened.
  if (!file && Fd(open(path.substr(0, path.rfind('/') + 1).c_str(), O_RDONLY | O_CLOEXEC)))
    file.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno == ENOENT) return offset;
  check_system(file.get(), "read " + quote(path));
  std::string piece(kPrintedAtOnce, '\0');
  while (const auto count = static_cast<std::size_t>(
             check_system(pread(file.get(), piece.data(), piece.size(), static_cast<off_t>(offset)),
                          "read " + quote(path)))) {
    print({piece.data(), count});
    offset += count;
  }
  return offset;
}

void ItemPrinter::end() const {
  if (!is_at_start_) write("\n");
}

void ItemPrinter::write(std::string_view text) const {
  print_until_interrupted(fd_, text, fd_ == STDOUT_FILENO ? "standard output" : "standard error");
}

}  // namespace fallow::cli
