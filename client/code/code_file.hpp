#pragma once

#include <fallow/lease.hpp>
#include <string>
#include <vector>

#include "client/code/image_code.hpp"

namespace fallow::client {

/// A user's library or image, read once, so that a rebuild cannot change a lease that is running.
struct CodeFile {
  std::string name{};  ///< As the user gave it.
  std::string path{};  ///< Absolute.
  std::shared_ptr<const std::string> bytes = std::make_shared<std::string>();
  std::vector<std::string> functions{};      ///< A library's are in order.
  std::shared_ptr<const ImageCode> image{};  ///< In place of a path and bytes.
  bool is_program = false;                   ///< The bytes are a wire::Program.
  std::string digest{};                      ///< If it is known already.

  /// Its SHA-256, or its manifest's.
  [[nodiscard]] std::string identity() const;

  /// Throws `bad_code` unless it is a shared library, a module or an image with at least one
  /// function. A `copy` is read in its place.
  static CodeFile read(const std::string& name, Abi abi, const std::string& copy = "");
};

/// Where `copy_code` puts it.
std::string copy_of_code(const std::string& name, const std::string& folder);
void copy_code(const std::string& name, const std::string& folder);

/// A function's position. Throws `unknown_function`, and lists the known ones.
std::uint16_t find_function(const std::vector<std::string>& functions, std::string_view name,
                            std::string_view code);

}  // namespace fallow::client
