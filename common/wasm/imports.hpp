#pragma once

#include "common/wasm/instance.hpp"

namespace fallow::wasm {

/// A function that modules may import.
struct Offer {
  std::string module;
  std::string name;
  Signature signature;
  wasm_link link;
};

template <class Value>
constexpr const char* kLetter = std::is_void_v<Value> ? "" : "i";
template <std::integral Value>
  requires(sizeof(Value) == 8)
constexpr const char* kLetter<Value> = "I";

template <class Result, class... Arguments>
Signature signature_of() {
  return (std::string() + ... + kLetter<Arguments>)+":" + kLetter<Result>;
}

template <auto kMethod, class Host, class Result, class... Arguments>
Offer offer_as(const char* module, const char* name, Host* host, Result (Host::*)(Arguments...)) {
  const auto entry = +[](void* context, Arguments... arguments) {
    return Instance::as_import(
        [&] { return (static_cast<Host*>(context)->*kMethod)(arguments...); });
  };
  return {module,
          name,
          signature_of<Result, Arguments...>(),
          {reinterpret_cast<wasm_entry>(entry), host}};
}

/// Offers a method that takes and gives integers.
template <auto kMethod, class Host>
Offer offer(const char* module, const char* name, Host* host) {
  return offer_as<kMethod>(module, name, host, kMethod);
}

/// What each of a module's imports is, in order. Throws `bad_code`, with the names of those that
/// are not on offer.
std::vector<wasm_link> link(const ModuleInfo& module_info, const std::vector<Offer>& offers);

}  // namespace fallow::wasm
