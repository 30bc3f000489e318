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

/// Not true of a class that derives from a container, whose own members would be lost.
template <class T>
inline constexpr bool kEndsInItsAllocator = false;
template <template <class...> class Template, class... Parts>
  requires requires { typename Template<Parts...>::allocator_type; }
inline constexpr bool kEndsInItsAllocator<Template<Parts...>> =
    std::is_same_v<std::tuple_element_t<sizeof...(Parts), std::tuple<void, Parts...>>,
                   typename Template<Parts...>::allocator_type>;

/// The worker makes its own, so it would order or hash the items differently.
template <class T>
concept RuledByState =
    (requires { typename T::key_compare; } && !std::is_empty_v<typename T::key_compare>) ||
    (requires { typename T::hasher; } &&
     !(std::is_empty_v<typename T::hasher> && std::is_empty_v<typename T::key_equal>));

template <class T>
concept Container =
    kEndsInItsAllocator<T> && std::ranges::sized_range<const T> && std::default_initializable<T> &&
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

template <class T>
struct IsRuledByState : std::bool_constant<Container<T> && RuledByState<T>> {};

/// A value is copied to the stack a few times on its way.
inline constexpr std::size_t kLargestValue = std::size_t{512} * 1024;
template <class T>
struct IsHuge : std::bool_constant<(sizeof(T) > kLargestValue)> {};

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
                "include <fallow/cereal.hpp>, or for a standard type its <cereal/types/...> too; a "
                "span must be of trivially copyable values");
  static_assert(!holds<T, IsRuledByState>(),
                "fallow: a container's comparator or hasher cannot have a state, nor be a function "
                "pointer. Send its items in a std::vector");
  static_assert(!holds<T, IsHuge>(),
                "fallow: a value of over 512 KiB would overflow the stack. Use a std::vector");
  return !holds<T, IsAddress>() && !holds<T, IsUnknown>() && !holds<T, IsRuledByState>() &&
         !holds<T, IsHuge>();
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
                "containers, pairs and the like as arguments: lease.submit(lambda, argument...)");
  static_assert(!std::is_member_pointer_v<Task>,
                "fallow: a task cannot be a pointer to a member. Call it from a lambda");
  static_assert(!IsHuge<Task>::value,
                "fallow: captures of over 512 KiB would overflow the stack. Pass a std::vector");
  if constexpr (std::is_member_pointer_v<Task> || IsHuge<Task>::value) {
    return false;
  } else if constexpr (kIsCopyable && !std::is_standard_layout_v<Task>) {
    static_assert(ProvenFreeOfReferences<Task>,
                  "fallow: this lambda captures a reference, which means nothing on a worker (or "
                  "an object with a base class). Capture with [=], or pass it as an argument");
    return ProvenFreeOfReferences<Task>;
  } else {
    return kIsCopyable;
  }
}

}  // namespace fallow::detail
