#pragma once

// Lets typed calls carry any type that has cereal's `serialize`, or `save` and `load`.
#include <cereal/archives/binary.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/set.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/tuple.hpp>
#include <cereal/types/unordered_map.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/vector.hpp>
#include <fallow/detail/codec.hpp>
#include <istream>
#include <ostream>

namespace fallow::detail {

/// cereal's binary archives use nothing else of a stream.
class CerealBytes final : public std::streambuf {
 public:
  explicit CerealBytes(Writer& out) : out_(&out) {}
  explicit CerealBytes(Reader& in) : in_(&in) {}

 private:
  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    out_->put(bytes, static_cast<std::size_t>(count));
    return count;
  }
  std::streamsize xsgetn(char* bytes, std::streamsize count) override {
    const auto size = static_cast<std::size_t>(count);
    if (size > 0) std::memcpy(bytes, in_->take(size), size);
    return count;
  }

  Writer* out_ = nullptr;
  Reader* in_ = nullptr;
};

template <class T>
  requires(cereal::traits::is_output_serializable<T, cereal::BinaryOutputArchive>::value &&
           std::default_initializable<T>)
struct ByCereal<T> {
  static void put(Writer& out, const T& value) {
    CerealBytes bytes(out);
    std::ostream stream(&bytes);
    cereal::BinaryOutputArchive archive(stream);
    archive(value);
  }

  static T take(Reader& in) {
    CerealBytes bytes(in);
    std::istream stream(&bytes);
    cereal::BinaryInputArchive archive(stream);
    T value{};
    archive(value);
    return value;
  }
};

}  // namespace fallow::detail
