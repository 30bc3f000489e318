#include <cxxabi.h>

#include <bit>

#include "common/wire/standard_exception.hpp"
#include "common/worker/code.hpp"

namespace fallow::worker {
namespace {

using wire::ExceptionStatus;

void note_code(const std::error_code& code, ExceptionStatus& status) {
  using enum ExceptionStatus::Category;
  for (const auto category : {generic, system, iostream, future}) {
    if (code.category() == *ExceptionStatus::object_of(category)) status.category = category;
  }
  status.value = static_cast<std::int16_t>(code.value());
}

template <class... Types>
ExceptionStatus status_of(const std::exception& thrown, wire::ExceptionList<Types...> /*list*/) {
  ExceptionStatus status;
  std::uint8_t position = 0;
  for (const bool is_one : {dynamic_cast<const Types*>(&thrown) != nullptr...}) {
    ++position;
    if (is_one) status.type = position;
  }
  if (const auto* error = dynamic_cast<const std::system_error*>(&thrown))
    note_code(error->code(), status);
  if (const auto* error = dynamic_cast<const std::future_error*>(&thrown))
    note_code(error->code(), status);
  if (const auto* error = dynamic_cast<const std::regex_error*>(&thrown))
    status.value = static_cast<std::int16_t>(error->code());
  return status;
}

}  // namespace

std::int32_t status_of_current_exception() {
  if (abi::__cxa_current_exception_type() == nullptr) return 0;
  try {
    throw;
  } catch (const std::exception& exception) {
    return std::bit_cast<std::int32_t>(status_of(exception, wire::StandardExceptions()));
  } catch (...) {
    return 0;
  }
}

std::string describe_current_exception() {
  const std::type_info* type = abi::__cxa_current_exception_type();
  if (type == nullptr) return "a foreign exception";
  const Handle<char, std::free> name(abi::__cxa_demangle(type->name(), nullptr, nullptr, nullptr));
  const std::string kind = name ? name.get() : type->name();
  try {
    throw;
  } catch (const std::exception& exception) {
    return kind + ": " + exception.what();
  } catch (const char* text) {
    return kind + ": " + (text == nullptr ? "" : text);
  } catch (...) {
    return "an exception of type " + kind;
  }
}

}  // namespace fallow::worker
