#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"

/// Encodes the messages that workers, the launcher and the agent exchange. A message lists its
/// members in `fields(auto& visit)`.
///
/// Not protobuf, which would clash with the one that a user's library links; and not cereal,
/// which allocates whatever length the sender claims.
namespace fallow::wire {

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;

class Encoder {
 public:
  template <class... Fields>
  void operator()(const Fields&... fields) {
    (put(fields), ...);
  }

  std::string take() { return std::move(bytes_); }

 private:
  template <Scalar T>
  void put(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void put(Duration value) { put(value.count()); }
  void put(const std::string& text) {
    put(static_cast<std::uint32_t>(text.size()));
    bytes_ += text;
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(static_cast<std::uint32_t>(items.size()));
    for (const T& item : items) put(item);
  }
  template <class T>
  void put(const std::optional<T>& item) {
    put(item.has_value());
    if (item) put(*item);
  }
  template <class First, class Second>
  void put(const std::pair<First, Second>& both) {
    (*this)(both.first, both.second);
  }
  template <class... Ts>
  void put(const std::variant<Ts...>& choice) {
    put(static_cast<std::uint8_t>(choice.index()));
    std::visit([this](const auto& chosen) { this->put(chosen); }, choice);
  }
  template <class T>
    requires std::is_class_v<T>
  void put(const T& message) {
    const_cast<T&>(message).fields(*this);  // One list serves both ways; this one only reads.
  }

  std::string bytes_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : bytes_(bytes) {}

  template <class... Fields>
  void operator()(Fields&&... fields) {
    (get(fields), ...);
  }

 private:
  [[noreturn]] static void refuse() {
    fail(ErrorCode::protocol, "a peer sent a malformed message");
  }

  std::string_view take(std::size_t size) {
    if (size > bytes_.size()) refuse();
    const std::string_view part = bytes_.substr(0, size);
    bytes_.remove_prefix(size);
    return part;
  }
  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }

  template <Scalar T>
  void get(T& value) {
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
  }
  void get(bool& value) { value = next<std::uint8_t>() != 0; }
  void get(Duration& value) {
    value = std::clamp(Duration(next<Duration::rep>()), Duration(0), kForever);
  }
  void get(std::string& text) { text = take(next<std::uint32_t>()); }
  template <class T>
  void get(std::vector<T>& items) {
    for (auto left = next<std::uint32_t>(); left > 0; --left) items.push_back(next<T>());
  }
  template <class T>
  void get(std::optional<T>& item) {
    next<bool>() ? get(item.emplace()) : item.reset();
  }
  template <class First, class Second>
  void get(std::pair<First, Second>& both) {
    (*this)(both.first, both.second);
  }
  template <class... Ts>
  void get(std::variant<Ts...>& choice) {
    const auto wanted = next<std::uint8_t>();
    if (wanted >= sizeof...(Ts)) refuse();
    std::size_t index = 0;
    ((index++ == wanted ? get(choice.template emplace<Ts>()) : void()), ...);
  }
  template <class T>
    requires std::is_class_v<T>
  void get(T& message) {
    message.fields(*this);
  }

  std::string_view bytes_;
};

template <class Message>
std::string encode(const Message& message) {
  Encoder encoder;
  encoder(message);
  return encoder.take();
}

/// Ignores bytes past the end.
template <class Message>
Message decode(std::string_view bytes) {
  Message message{};
  Decoder decoder(bytes);
  decoder(message);
  return message;
}

}  // namespace fallow::wire
