#include "client/call/thrown.hpp"

#include <cxxabi.h>

#include <array>
#include <bit>

#include "common/wire/standard_exception.hpp"

namespace fallow {

/// Not in an anonymous namespace: an uncaught one is printed with its name.
template <class Standard>  // NOLINTNEXTLINE(misc-use-internal-linkage)
class Thrown final : public Error, public Standard {
 public:
  Thrown(Error error, const Standard& standard) : Error(std::move(error)), Standard(standard) {}

  [[nodiscard]] const char* what() const noexcept override { return Error::what(); }
};

namespace client {
namespace {

/// A Thrown has two std::exceptions among its bases, and a handler does not match an ambiguous
/// base. So it is thrown under this type, which takes the Error's. libstdc++ does the same to make
/// one ios_base::failure match the handlers of both of its ABIs.
class ThrownType final : public std::type_info {
 public:
  explicit ThrownType(const std::type_info& real) : std::type_info(real.name()), real_(real) {}

  // NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl*)
  bool __do_upcast(const abi::__class_type_info* handler, void** object) const override {
    // The Error is at the start of the object.
    return typeid(Error).__do_upcast(handler, object) || real_.__do_upcast(handler, object);
  }

 private:
  const std::type_info& real_;
};

/// Stands for a category that only the worker has.
class WorkersCategory final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "worker"; }
  [[nodiscard]] std::string message(int value) const override {
    return "error " + std::to_string(value);
  }
};

template <class Standard>
Standard make_standard(const wire::ExceptionStatus& status) {
  static const auto* other = new WorkersCategory();
  const std::error_category* known = wire::ExceptionStatus::object_of(status.category);
  const std::error_code code(status.value, known != nullptr ? *known : *other);
  if constexpr (std::same_as<Standard, std::system_error>) {
    return Standard(code);
  } else if constexpr (std::derived_from<Standard, std::system_error>) {
    return Standard("", code);
  } else if constexpr (std::same_as<Standard, std::future_error>) {
    return Standard(static_cast<std::future_errc>(status.value));
  } else if constexpr (std::same_as<Standard, std::regex_error>) {
    return Standard(static_cast<std::regex_constants::error_type>(status.value));
  } else if constexpr (std::default_initializable<Standard>) {
    return Standard();
  } else {
    return Standard("");
  }
}

template <class Standard>
std::exception_ptr make_thrown(Error error, const wire::ExceptionStatus& status) {
  using Object = Thrown<Standard>;
  // Never destroyed: a static object's destructor may still make calls.
  static auto* type = new ThrownType(typeid(Object));
  const auto standard = make_standard<Standard>(status);
  void* object =
      new (abi::__cxa_allocate_exception(sizeof(Object))) Object(std::move(error), standard);
  try {
    abi::__cxa_throw(object, type, [](void* thrown) { static_cast<Object*>(thrown)->~Object(); });
  } catch (...) {
    return std::current_exception();
  }
}

template <class... Types>
constexpr auto makers_of(wire::ExceptionList<Types...> /*list*/) {
  return std::array{&make_thrown<Types>...};
}

template <class Wanted, class... Types>
bool is_at(std::size_t position, wire::ExceptionList<Types...> /*list*/) {
  constexpr std::array kMatches{false, std::same_as<Wanted, Types>...};
  return position < kMatches.size() && kMatches[position];
}

}  // namespace

bool is_bad_array_length(std::int32_t status) {
  return is_at<std::bad_array_new_length>(std::bit_cast<wire::ExceptionStatus>(status).type,
                                          wire::StandardExceptions());
}

std::exception_ptr with_standard_type(const Error& error, std::int32_t status) {
  constexpr auto kMakers = makers_of(wire::StandardExceptions());
  const auto thrown = std::bit_cast<wire::ExceptionStatus>(status);
  // A message of its own, as in Call::fail.
  Error copy(error.code(), error.what());
  if (thrown.type == 0 || thrown.type > kMakers.size()) return std::make_exception_ptr(copy);
  return kMakers[thrown.type - 1](std::move(copy), thrown);
}

}  // namespace client
}  // namespace fallow
