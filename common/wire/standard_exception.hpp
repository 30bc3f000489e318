#pragma once

#include <any>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <optional>
#include <regex>
#include <variant>

namespace fallow::wire {

template <class... Types>
struct ExceptionList {};

/// The standard exceptions that keep their type on the way to the caller. A class comes after its
/// bases, and since the positions travel, new ones go at the end. std::runtime_error is not among
/// them, because every fallow::Error is one.
using StandardExceptions =
    ExceptionList<std::logic_error, std::invalid_argument, std::domain_error, std::length_error,
                  std::out_of_range, std::future_error, std::range_error, std::overflow_error,
                  std::underflow_error, std::regex_error, std::system_error, std::ios_base::failure,
                  std::filesystem::filesystem_error, std::bad_alloc, std::bad_array_new_length,
                  std::bad_cast, std::bad_any_cast, std::bad_typeid, std::bad_optional_access,
                  std::bad_variant_access, std::bad_function_call, std::bad_weak_ptr,
                  std::bad_exception>;

/// The `status` of a frame that tells of an exception.
struct ExceptionStatus {
  enum class Category : std::uint8_t { other, generic, system, iostream, future };

  std::uint8_t type = 0;  ///< Its position in the list, from 1.
  // Of its `code()`, if it has one.
  Category category = Category::other;
  std::int16_t value = 0;

  /// Null for `other`, which only the worker has.
  static const std::error_category* object_of(Category category) {
    switch (category) {
      case Category::generic: return &std::generic_category();
      case Category::system: return &std::system_category();
      case Category::iostream: return &std::iostream_category();
      case Category::future: return &std::future_category();
      default: return nullptr;
    }
  }
};

}  // namespace fallow::wire
