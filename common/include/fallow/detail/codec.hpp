#pragma once

#include <cstdint>
#include <fallow/detail/kinds.hpp>
#include <fallow/detail/running.hpp>
#include <utility>

/// Typed values as bytes, each at its own alignment. A string or a vector comes after its size in
/// bytes, unless it is alone: one argument, or a result, is nothing but its values.
namespace fallow::detail {

enum class Position { inner, alone };

/// A span that is only read is copied up to this size, which costs less than a borrowed span.
inline constexpr std::size_t kLargestCopiedSpan = 1024;

template <class T>
constexpr bool is_lent(std::size_t size) {
  return kIsSpan<T> && size > (IsWritableSpan<T>::value ? 0 : kLargestCopiedSpan);
}

/// A span that is the only argument of a library's function is the call's input.
template <class... Arguments>
inline constexpr bool kIsBareSpan = false;
template <class T>
inline constexpr bool kIsBareSpan<T> = kIsSpan<T> && !IsWritableSpan<T>::value;

template <class T>
void put(Writer& out, const T& value, Position position = Position::inner);
template <class T>
T take(Reader& in, Position position = Position::inner);

template <Run T>
void put_run(Writer& out, const T& run, Position position) {
  using Item = typename T::value_type;
  const std::size_t size = run.size() * sizeof(Item);
  if (kIsSpan<T> || position == Position::inner) put<std::uint64_t>(out, size);
  if (!is_lent<T>(size)) return out.put(run.data(), size, alignof(Item));
  out.lend(std::as_writable_bytes(std::span(const_cast<Item*>(run.data()), run.size())),
           IsWritableSpan<T>::value);
}

template <Run T>
T make_run(const void* bytes, std::size_t count, const Reader& in) {
  auto* items = static_cast<typename T::value_type*>(const_cast<void*>(bytes));
  if constexpr (kIsSpan<T>) {
    if (T::extent != std::dynamic_extent && count != T::extent) in.refuse();
  }
  if constexpr (View<T>) {
    return T(items, count);
  } else {
    return T(items, items + count);
  }
}

template <Run T>
T take_rest(Reader& in) {
  using Item = typename T::value_type;
  const std::size_t count = in.left(alignof(Item)) / sizeof(Item);
  return make_run<T>(in.take(count * sizeof(Item), alignof(Item)), count, in);
}

template <Run T>
T take_run(Reader& in, Position position) {
  using Item = typename T::value_type;
  if (!kIsSpan<T> && position == Position::alone) return take_rest<T>(in);
  const auto size = take<std::uint64_t>(in);
  if (size % sizeof(Item) != 0) in.refuse();
  return make_run<T>(is_lent<T>(size) ? in.borrow() : in.take(size, alignof(Item)),
                     size / sizeof(Item), in);
}

template <class T, std::size_t kIndex = 0>
T take_alternative(Reader& in, std::uint64_t index) {
  if constexpr (kIndex == std::variant_size_v<T>) {
    in.refuse();
  } else {
    if (index != kIndex) return take_alternative<T, kIndex + 1>(in, index);
    return T(std::in_place_index<kIndex>, take<std::variant_alternative_t<kIndex, T>>(in));
  }
}

template <class T>
void put(Writer& out, const T& value, Position position) {
  if constexpr (Plain<T>) {
    out.put(std::addressof(value), std::is_empty_v<T> ? 0 : sizeof value, alignof(T));
  } else if constexpr (Run<T>) {
    put_run(out, value, position);
  } else if constexpr (Product<T>) {
    std::apply([&](const auto&... parts) { (detail::put(out, parts), ...); }, value);
  } else if constexpr (kIs<T, std::optional>) {
    put(out, value.has_value());
    if (value) detail::put(out, *value);
  } else if constexpr (kIs<T, std::variant>) {
    put<std::uint64_t>(out, value.index());
    std::visit([&](const auto& chosen) { detail::put(out, chosen); }, value);
  } else if constexpr (Container<T> || kIsArray<T>) {
    if (!kIsArray<T>) put<std::uint64_t>(out, std::ranges::size(value));
    for (const auto& item : value) detail::put<typename T::value_type>(out, item);
  } else {
    ByCereal<T>::put(out, value);
  }
}

template <class T>
T take(Reader& in, Position position) {
  if constexpr (Plain<T>) {
    std::array<std::byte, sizeof(T)> bytes{};
    if (!std::is_empty_v<T>) std::memcpy(bytes.data(), in.take(sizeof(T), alignof(T)), sizeof(T));
    return std::bit_cast<T>(bytes);
  } else if constexpr (Run<T>) {
    return take_run<T>(in, position);
  } else if constexpr (Product<T>) {
    // Braces, since only they fix the order.
    return
        [&]<class... Parts>(std::tuple<Parts...>*) { return T{take<Parts>(in)...}; }(parts_of<T>());
  } else if constexpr (kIs<T, std::optional>) {
    return take<std::uint8_t>(in) != 0 ? T(take<typename T::value_type>(in)) : T();
  } else if constexpr (kIs<T, std::variant>) {
    return take_alternative<T>(in, take<std::uint64_t>(in));
  } else if constexpr (kIsArray<T>) {
    T items{};
    for (auto& item : items) item = take<typename T::value_type>(in);
    return items;
  } else if constexpr (Container<T>) {
    T items;
    for (auto left = take<std::uint64_t>(in); left > 0; --left)
      items.insert(items.end(), take<typename T::value_type>(in));
    return items;
  } else {
    return ByCereal<T>::take(in);
  }
}

template <class... Values>
inline constexpr Position kPosition = sizeof...(Values) == 1 ? Position::alone : Position::inner;

template <class... Values>
void put_all(Writer& out, const Values&... values) {
  (detail::put(out, values, kPosition<Values...>), ...);
}

template <class... Values>
std::tuple<Values...> take_all(Reader& in) {
  std::tuple<Values...> values{take<Values>(in, kPosition<Values...>)...};
  in.finish();
  return values;
}

/// At the worker: runs `work`, which is given the input, and replies with what it returns.
template <class Work>
int answer(fallow_call* call, const Work& work) {
  const Running running(call);
  Reader in({static_cast<const std::byte*>(call->input), call->input_size}, call);
  if constexpr (std::is_void_v<decltype(work(in))>) {
    work(in);
  } else {
    const auto result = work(in);
    try {
      ReplyWriter out(call);
      put_all(out, result);
      out.finish();
    } catch (const ReplyWriter::NoRoom&) {
      return FALLOW_NO_ROOM;
    }
  }
  return 0;
}

}  // namespace fallow::detail
