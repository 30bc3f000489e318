#pragma once

#include "client/agent/messages.hpp"
#include "common/base/fd.hpp"
#include "common/base/mapping.hpp"

/// The inputs of Python calls, in a Draft's folder. Each is a head, which many share, and a tail.
namespace fallow::agent {

/// Stored, as the file "calls". The bytes are in "calls.data".
struct CallIndex {
  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    void fields(auto& visit) { visit(offset, size); }
  };
  struct Head {
    Extent bytes{};
    /// Each with the place of its remote span in the bytes.
    std::vector<std::pair<Extent, std::uint64_t>> lent{};
    void fields(auto& visit) { visit(bytes, lent); }
  };

  LeaseSetup setup{};
  std::string name{};  ///< Of the function.
  std::vector<Head> heads{};
  std::vector<std::pair<std::uint32_t, Extent>> calls{};

  void fields(auto& visit) { visit(setup, name, heads, calls); }
};

class FALLOW_API CallWriter {
 public:
  explicit CallWriter(std::string folder);

  /// Returns its number.
  std::uint32_t add_head(std::string_view bytes, std::span<const detail::BorrowedSpan> lent);
  void add_call(std::uint32_t head, std::span<const ByteView> tail);
  [[nodiscard]] std::size_t count() const { return index_.calls.size(); }
  void finish(const LeaseSetup& setup, const std::string& name);

 private:
  CallIndex::Extent write(std::span<const ByteView> pieces);

  std::string folder_;
  Fd file_;
  std::string unwritten_;
  std::uint64_t size_ = 0;
  CallIndex index_;
};

class StoredCalls {
 public:
  static constexpr const char* kFunction = "a Python call";

  explicit StoredCalls(const std::string& folder);

  [[nodiscard]] const CallIndex& index() const { return index_; }
  [[nodiscard]] detail::Binding binding() const;
  /// Its bytes are in `room`, which the call must copy. They end with `more`.
  detail::CallInput input(std::size_t call, std::string& room, std::string_view more = {}) const;

 private:
  [[nodiscard]] ByteSpan at(CallIndex::Extent extent) const;

  CallIndex index_;
  Mapping data_;
};

/// What such a call's worker has replied.
struct StoredReply {
  explicit StoredReply(std::string_view reply);

  Format format = Format::failure;
  std::string_view bytes;
  std::string_view failure;  ///< As text. The bytes then have the exception.
};

}  // namespace fallow::agent
