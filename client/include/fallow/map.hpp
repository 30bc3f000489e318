#pragma once

#include <exception>
#include <fallow/future.hpp>

namespace fallow {
namespace detail {
struct OutcomeAccess;
}

/// How the call on one of a map's inputs ended. `get()` gives its result, or throws its error.
template <class T>
class Outcome : public Future<T> {
 public:
  Outcome() = default;
  explicit Outcome(detail::MapWindow::Completed completed)
      : Future<T>(completed.async_call), index_(completed.index) {}

  /// The input's place, from 0.
  [[nodiscard]] std::size_t index() const { return index_; }
  [[nodiscard]] bool ok() const { return !detail::CallAccess::has_failed(*this); }

 private:
  friend struct detail::OutcomeAccess;

  std::size_t index_ = 0;
};

namespace detail {

struct OutcomeAccess {
  template <class T>
  static void set_index(Outcome<T>& outcome, std::size_t index) {
    outcome.index_ = index;
  }
};

/// A range of Outcomes that can be gone through once. It reads its inputs as there is room.
template <class T, std::ranges::view Inputs, class Write>
class Mapped {
 public:
  class Iterator {
   public:
    using value_type = Outcome<T>;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    explicit Iterator(Mapped* map) : map_(map) {}

    Outcome<T>& operator*() const { return map_->current_; }
    Outcome<T>* operator->() const { return &map_->current_; }
    Iterator& operator++() {
      map_->advance();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return map_->is_over_; }

   private:
    Mapped* map_ = nullptr;
  };

  Mapped(const Function& function, const MapOptions& options, Inputs inputs, Write write)
      : function_(LeaseAccess::with(function, options)),
        inputs_(std::move(inputs)),
        write_(std::move(write)),
        window_(function_, options.in_order) {}
  Mapped(Mapped&&) = delete;  // Iterators, and calls, may point into the inputs.
  ~Mapped() = default;

  Iterator begin() {
    if (!next_) {
      next_ = std::ranges::begin(inputs_);
      advance();
    }
    return Iterator(this);
  }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  /// As in a plain loop, what an input throws comes after the results of those before it.
  void read_inputs() {
    try {
      auto& next = *next_;
      for (bool has_room = window_.has_room(); has_room && next != std::ranges::end(inputs_);
           ++next) {
        InputWriter input(function_);
        auto&& item = *next;  // A temporary must last until it has been copied.
        write_(input, item);
        has_room = window_.add(input.call_input());
      }
    } catch (const std::exception&) {
      input_failure_ = std::current_exception();
    }
  }

  void advance() {
    if (window_.next_into(current_)) return OutcomeAccess::set_index(current_, ++index_);
    current_ = {};
    for (;;) {
      if (!input_failure_) read_inputs();
      is_over_ = window_.empty();
      if (is_over_ && input_failure_) std::rethrow_exception(input_failure_);
      if (is_over_) return;
      if (const MapWindow::Completed completed = window_.next(); completed.async_call != nullptr) {
        current_ = Outcome<T>(completed);
        index_ = completed.index;
        return;
      }
    }
  }

  Function function_;
  Inputs inputs_;
  Write write_;
  std::optional<std::ranges::iterator_t<Inputs>> next_;
  MapWindow window_;
  Outcome<T> current_;
  std::size_t index_ = 0;
  bool is_over_ = false;
  std::exception_ptr input_failure_;
};

/// `write(writer, input)` writes one call's input.
template <class T, class Range, class Write>
auto make_map(const Function& function, const MapOptions& options, Range&& inputs, Write write) {
  return Mapped<T, std::views::all_t<Range>, Write>(
      function, options, std::views::all(std::forward<Range>(inputs)), std::move(write));
}

/// Whether a call can borrow an item. What a range makes up as it goes is gone too soon.
template <class Range, class Item = std::ranges::range_value_t<Range>>
inline constexpr bool kItemsLast =
    kIsSpan<Item> || (std::same_as<Item, Buffer> && std::ranges::forward_range<Range> &&
                      std::is_lvalue_reference_v<std::ranges::range_reference_t<Range>>);

/// Whether a span that is made of a `Given` would outlive the memory.
template <class Parameter, class Given>
concept Dangles = kIsSpan<std::remove_cvref_t<Parameter>> && OwningTemporary<Given>;

/// The same for the arguments of a map's calls, where an input may itself be gone at once.
template <class Range, class... Parameters>
constexpr bool dangles_in_map() {
  using Item = std::ranges::range_reference_t<Range>;
  using Value = std::remove_cvref_t<Item>;
  constexpr bool kLasts = std::ranges::forward_range<Range> && std::is_lvalue_reference_v<Item>;
  if constexpr (sizeof...(Parameters) == 1) {
    return !kLasts && (Dangles<Parameters, Value> || ...);
  } else {
    return []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      return !kLasts && (Dangles<Parameters, std::tuple_element_t<kIndex, Value>> || ...);
    }(std::index_sequence_for<Parameters...>());
  }
}

template <class T>
std::span<const std::byte> bytes_in(const T& input) {
  if constexpr (std::convertible_to<const T&, std::string_view>) {
    return std::as_bytes(std::span(std::string_view(input)));
  } else if constexpr (std::ranges::contiguous_range<const T>) {
    static_assert(Plain<std::ranges::range_value_t<const T>>,
                  "fallow: an input must hold trivially copyable values");
    return std::as_bytes(std::span(std::ranges::data(input), std::ranges::size(input)));
  } else {
    static_assert(Plain<T>, "fallow: an input must be trivially copyable, or a range of such");
    return std::as_bytes(std::span(&input, 1));
  }
}

}  // namespace detail

template <std::ranges::input_range Range>
auto Function::map(Range&& inputs, const MapOptions& options) const {
  return detail::make_map<Buffer>(*this, options, std::forward<Range>(inputs),
                                  [](detail::InputWriter& writer, const auto& input) {
                                    writer.call_input().bytes = detail::bytes_in(input);
                                    writer.call_input().is_borrowed = detail::kItemsLast<Range>;
                                  });
}

/// A function of a library, with the types that it takes and gives. Arguments are copied as a call
/// starts, except that a span's memory is borrowed until the call ends.
template <class Result, class... Arguments>
class TypedFunction<Result(Arguments...)> {
  static constexpr bool is_sound() {
    if constexpr (std::same_as<Result, Buffer>) {
      return (detail::check_value<std::remove_cvref_t<Arguments>>() && ...);
    } else {
      return detail::check_result<Result>() &&
             (detail::check_value<std::remove_cvref_t<Arguments>>() && ...);
    }
  }

 public:
  explicit TypedFunction(Function function) : function_(std::move(function)) {}

  Result operator()(const std::remove_cvref_t<Arguments>&... arguments) const {
    detail::InputWriter input(function_);
    write(input, arguments...);
    return input.call<Result>();
  }

  /// Calls it on every worker at once, as the ranks of a Group, and gives a vector of their
  /// results.
  auto call_group(const std::remove_cvref_t<Arguments>&... arguments) const {
    detail::InputWriter input(function_);
    write(input, arguments...);
    return input.call_group<Result>();
  }

  [[nodiscard]] Future<Result> submit(const std::remove_cvref_t<Arguments>&... arguments) const {
    return Future<Result>(start(function_, detail::CallAccess::Start::or_wait, arguments...));
  }

  /// Starts a call only if a worker can take it at once.
  [[nodiscard]] std::optional<Future<Result>> try_submit(
      const std::remove_cvref_t<Arguments>&... arguments) const {
    return detail::if_started<Result>(
        start(function_, detail::CallAccess::Start::or_give_up, arguments...));
  }

  template <class... Given>
    requires(sizeof...(Given) == sizeof...(Arguments) && (detail::Dangles<Arguments, Given> || ...))
  Future<Result> submit(Given&&... /*arguments*/) const {
    static_assert(sizeof...(Given) == 0, "fallow: a span of a temporary would dangle. Name it");
    return {};
  }
  template <class... Given>
    requires(sizeof...(Given) == sizeof...(Arguments) && (detail::Dangles<Arguments, Given> || ...))
  std::optional<Future<Result>> try_submit(Given&&... arguments) const {
    return submit(std::forward<Given>(arguments)...);
  }

  /// Gives a range of Outcome<Result>. With several arguments, each input is a tuple of them.
  template <std::ranges::input_range Range>
  [[nodiscard]] auto map(Range&& inputs, const MapOptions& options = {}) const {
    static_assert(!detail::dangles_in_map<Range, Arguments...>(),
                  "fallow: a span of a temporary would dangle. Give the function a std::vector");
    return detail::make_map<Result>(
        function_, options, std::forward<Range>(inputs),
        [](detail::InputWriter& writer, auto&& input) {
          const auto write_all = [&](const std::remove_cvref_t<Arguments>&... parts) {
            write(writer, parts...);
          };
          if constexpr (sizeof...(Arguments) == 1) {
            write_all(input);
          } else {
            std::apply(write_all, input);
          }
        });
  }

 private:
  static void write(detail::InputWriter& input, const std::remove_cvref_t<Arguments>&... values) {
    if constexpr (is_sound() && detail::kIsBareSpan<std::remove_cvref_t<Arguments>...>) {
      input.borrow(std::as_bytes(values...));
    } else if constexpr (is_sound()) {
      input.write(values...);
    }
  }

  static detail::AsyncCall* start(const Function& function, detail::CallAccess::Start how,
                                  const std::remove_cvref_t<Arguments>&... arguments) {
    detail::InputWriter input(function);
    write(input, arguments...);
    return input.start(how);
  }

  Function function_;
};

}  // namespace fallow
