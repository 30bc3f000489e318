#pragma once

#include <array>
#include <bit>
#include <fallow/detail/bytes.hpp>
#include <functional>
#include <optional>
#include <ranges>
#include <string_view>
#include <tuple>
#include <variant>

/// Which types can be sent, and in which way.
namespace fallow::detail {

/// <fallow/cereal.hpp> fills this in for the types that cereal knows.
template <class T>
struct ByCereal {};

template <class T, template <class...> class Template>
inline constexpr bool kIs = false;
template <template <class...> class Template, class... Parts>
inline constexpr bool kIs<Template<Parts...>, Template> = true;

template <class T>
inline constexpr bool kIsSpan = false;
template <class T, std::size_t kCount>
inline constexpr bool kIsSpan<std::span<T, kCount>> = true;
template <class T>
inline constexpr bool kIsArray = false;
template <class T, std::size_t kCount>
inline constexpr bool kIsArray<std::array<T, kCount>> = true;

/// It refers to memory, in a way that we can carry to a worker.
template <class T>
concept View = kIsSpan<T> || kIs<T, std::basic_string_view>;

/// It refers to memory, in a way that we cannot.
template <class T>
concept Address =
    std::is_pointer_v<T> || std::is_member_function_pointer_v<T> ||
    kIs<T, std::reference_wrapper> || kIs<T, std::initializer_list> || std::input_iterator<T> ||
    (std::ranges::view<T> && !View<T> && !kIs<T, std::optional>);

template <class T>
concept Product = kIs<T, std::pair> || kIs<T, std::tuple>;

template <class T>
concept Container =
    std::ranges::sized_range<const T> && std::default_initializable<T> &&
    requires(T items, typename T::value_type item) { items.insert(items.end(), std::move(item)); };

/// The types that a standard type holds, as a pointer to a tuple.
template <class T>
constexpr auto parts_of() {
  if constexpr (Product<T> || kIs<T, std::variant> || kIs<T, std::optional>) {
    return []<template <class...> class Whole, class... Parts>(Whole<Parts...>*) {
      return static_cast<std::tuple<std::remove_cv_t<Parts>...>*>(nullptr);
    }(static_cast<T*>(nullptr));
  } else if constexpr (kIsArray<T> || View<T> || Container<T>) {
    return static_cast<std::tuple<typename T::value_type>*>(nullptr);
  } else {
    return static_cast<std::tuple<>*>(nullptr);
  }
}

/// Whether T, or anything that it is seen to hold, passes `Test`.
template <class T, template <class> class Test>
constexpr bool holds() {
  return Test<T>::value || []<class... Parts>(std::tuple<Parts...>*) {
    return (holds<Parts, Test>() || ...);
  }(parts_of<T>());
}

template <class T>
struct IsAddress : std::bool_constant<Address<T>> {};
template <class T>
struct IsView : std::bool_constant<View<T>> {};
template <class T>
struct IsWritableSpan : std::false_type {};
template <class T, std::size_t kCount>
struct IsWritableSpan<std::span<T, kCount>> : std::bool_constant<!std::is_const_v<T>> {};

/// It travels as its own bytes.
template <class T>
concept Plain = std::is_trivially_copyable_v<T> && !holds<T, IsAddress>() && !holds<T, IsView>();

/// It travels as the bytes of its values.
template <class T>
concept Run = (View<T> || Container<T>) && std::ranges::contiguous_range<const T> &&
              Plain<typename T::value_type> && alignof(typename T::value_type) <= kAlignment;

template <class T>
concept Cereal = requires { &ByCereal<T>::put; };

template <class T>
struct IsUnknown : std::bool_constant<!(Plain<T> || Run<T> || Address<T> || Product<T> ||
                                        kIsArray<T> || kIs<T, std::optional> ||
                                        kIs<T, std::variant> || Container<T> || Cereal<T>)> {};

/// Explains what is wrong, and returns false so that no other error follows.
template <class T>
constexpr bool check_value() {
  static_assert(!holds<T, IsAddress>(),
                "fallow: a pointer, an iterator or a view means nothing on a worker. Send the "
                "values, in a container or a std::span");
  static_assert(!holds<T, IsUnknown>(),
                "fallow: this type cannot be sent. Give it a cereal `serialize` function and "
                "include <fallow/cereal.hpp>; a span must be of trivially copyable values");
  return !holds<T, IsAddress>() && !holds<T, IsUnknown>();
}

template <class T>
constexpr bool check_result() {
  if constexpr (std::is_void_v<T>) {
    return true;
  } else {
    static_assert(!holds<T, IsView>(),
                  "fallow: a result cannot be a span or a string_view of the worker's memory. "
                  "Return a container, or write into a span that is an argument");
    return check_value<T>() && !holds<T, IsView>();
  }
}

/// The compiler does this only for a type with no pointer or reference in it.
template <class T>
concept ProvenFreeOfReferences = requires {
  typename std::bool_constant<(std::bit_cast<T>(std::array<unsigned char, sizeof(T)>{}), true)>;
};

template <class Task>
constexpr bool check_task() {
  constexpr bool kIsCopyable = std::is_trivially_copyable_v<Task>;
  static_assert(kIsCopyable,
                "fallow: a lambda may capture only trivially copyable values. Pass strings, "
                "containers and the like as arguments: lease.submit(lambda, argument...)");
  if constexpr (kIsCopyable && !std::is_standard_layout_v<Task>) {
    static_assert(ProvenFreeOfReferences<Task>,
                  "fallow: this lambda captures a reference, which means nothing on a worker (or "
                  "an object with a base class). Capture with [=], or pass it as an argument");
    return ProvenFreeOfReferences<Task>;
  } else {
    return kIsCopyable;
  }
}

}  // namespace fallow::detail
