#include "common/image/tar.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <optional>
#include <utility>

#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/handle.hpp"
#include "common/base/text.hpp"

namespace fallow::image {
namespace {

/// Three blocks of zeros, as gzip. `umoci insert` ends a layer without padding its last file.
constexpr std::string_view kPadding(
    "\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x63\x60\x18\x05\xa3\x60\x14\x8c\x82\x51\x30\x12\x01"
    "\x00\x7e\xe1\x1c\x6c\x00\x06\x00\x00",
    32);

TarEntry describe_entry(archive_entry* entry) {
  const auto text = [](const char* given) { return given == nullptr ? "" : given; };
  using Type = TarEntry::Type;
  TarEntry result{Type::other, text(archive_entry_pathname(entry)),
                  text(archive_entry_symlink(entry)), archive_entry_perm(entry),
                  static_cast<Bytes>(std::max<la_int64_t>(archive_entry_size(entry), 0))};
  if (archive_entry_filetype(entry) == AE_IFREG) result.type = Type::file;
  if (archive_entry_filetype(entry) == AE_IFDIR) result.type = Type::folder;
  if (archive_entry_filetype(entry) == AE_IFLNK) result.type = Type::symbolic_link;
  if (const char* original = archive_entry_hardlink(entry)) {
    result.type = Type::hard_link;
    result.link = original;
  }
  return result;
}

class LayerReader : NonMovable {
 public:
  LayerReader(const wire::Layer& layer, const Pieces& blob) : layer_(layer), blob_(blob) {}

  void read(const std::function<void(const TarEntry&, const Pieces&)>& visit) {
    archive_read_support_filter_gzip(archive_.get());
    archive_read_support_filter_zstd(archive_.get());
    archive_read_support_format_tar(archive_.get());
    archive_read_support_format_empty(archive_.get());
    check(archive_read_open(archive_.get(), this, nullptr, on_hungry, nullptr));
    for (archive_entry* entry = nullptr;
         check(archive_read_next_header(archive_.get(), &entry)) != ARCHIVE_EOF;)
      visit(describe_entry(entry), [this] { return next_contents(); });
    check_digest();
  }

 private:
  /// Nothing may be thrown through libarchive.
  static la_ssize_t on_hungry(archive* /*archive*/, void* self, const void** data) {
    auto& reader = *static_cast<LayerReader*>(self);
    try {
      std::string_view piece = reader.next_piece();
      if (!reader.needs_padding_) reader.needs_padding_ = piece.starts_with(kPadding.substr(0, 2));
      if (piece.empty() && std::exchange(*reader.needs_padding_, false)) piece = kPadding;
      *data = piece.data();
      return static_cast<la_ssize_t>(piece.size());
    } catch (...) {
      reader.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  std::string_view next_piece() {
    const std::string_view piece = blob_();
    digest_.add(piece);
    return piece;
  }

  std::string_view next_contents() {
    const la_ssize_t count = archive_read_data(archive_.get(), buffer_.data(), buffer_.size());
    if (count < 0) check(ARCHIVE_FATAL);
    return {buffer_.data(), static_cast<std::size_t>(count)};
  }

  void check_digest() {
    while (!next_piece().empty()) {
    }
    if (digest_.finish() != layer_.digest)
      fail(ErrorCode::bad_code,
           "its layer {:.12} does not match its digest. Build or copy the image again",
           layer_.digest);
  }

  int check(int result) {
    if (failure_) std::rethrow_exception(failure_);
    if (result >= ARCHIVE_OK || result == ARCHIVE_WARN) return result;
    const char* said = archive_error_string(archive_.get());
    const std::string why = printable(said == nullptr ? "it is no tar archive" : said);
    check_digest();  // That would be the cause.
    fail(ErrorCode::bad_code,
         "its layer {:.12} is truncated or damaged ({}). Build the image again", layer_.digest,
         why);
  }

  const wire::Layer& layer_;
  const Pieces& blob_;
  Digest digest_;
  std::exception_ptr failure_;
  std::optional<bool> needs_padding_;
  std::string buffer_ = std::string(256 * kKiB, '\0');
  Handle<archive, archive_read_free> archive_{archive_read_new()};
};

}  // namespace

void read_layer(const wire::Layer& layer, const Pieces& blob,
                const std::function<void(const TarEntry&, const Pieces&)>& visit) {
  LayerReader(layer, blob).read(visit);
}

}  // namespace fallow::image
