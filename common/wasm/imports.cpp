#include "common/wasm/imports.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace fallow::wasm {
namespace {

const char* remedy_for(const ModuleInfo::Import& import) {
  if (import.module == "env") return "Define it, or link what does";
  if (import.module == "fallow1") return "Call its functions with `fallow invoke`, or from a lease";
  if (import.module == "mpi1")
    return "Run an MPI program with fallow-wasm, of this release or later";
  return "A module may import only from WASI preview 1, without its sockets, and from Fallow";
}

}  // namespace

std::vector<wasm_link> link(const ModuleInfo& module_info, const std::vector<Offer>& offers) {
  constexpr std::size_t kMostNamed = 8;
  std::vector<wasm_link> links;
  std::vector<std::string> unknown;
  const char* remedy = nullptr;
  for (const ModuleInfo::Import& import : module_info.imports) {
    const auto found = std::ranges::find_if(offers, [&](const Offer& offer) {
      return offer.name == import.name && offer.module == import.module;
    });
    if (found == offers.end()) {
      if (unknown.empty()) remedy = remedy_for(import);
      if (unknown.size() < kMostNamed) unknown.push_back(quote(import.full_name()));
      continue;
    }
    if (module_info.types[import.type] != found->signature)
      fail(ErrorCode::bad_code, "it imports {} as {}, and that is {}. Fix its declaration",
           quote(import.full_name()), describe(module_info.types[import.type]).substr(0, 200),
           describe(found->signature));
    links.push_back(found->link);
  }
  if (unknown.empty()) return links;
  const std::size_t more = module_info.imports.size() - links.size() - unknown.size();
  fail(ErrorCode::bad_code, "it has the unknown import{} {}{}. {}", unknown.size() > 1 ? "s" : "",
       join(unknown, ", "), more > 0 ? fmt::format(" and {} more", more) : "", remedy);
}

}  // namespace fallow::wasm
