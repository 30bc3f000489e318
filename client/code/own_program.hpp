#pragma once

#include <fallow/detail/core.hpp>

#include "client/code/code_file.hpp"

namespace fallow::client {

/// The running program as a lease's code: its executable, its libraries and its lambdas.
class OwnProgram {
 public:
  /// Before `main`. Returns a number for `function_of`.
  static std::size_t register_task(const std::type_info& name, detail::Entry entry);
  /// Takes stock, the first time. That is at the top of `main`, when only the libraries that the
  /// program starts with are loaded.
  static const OwnProgram& scan();
  /// Throws if there has been no scan.
  static const OwnProgram& get();

  /// In an order that every copy of the program agrees on.
  [[nodiscard]] const std::vector<detail::Entry>& entries() const { return entries_; }
  [[nodiscard]] std::uint16_t function_of(std::size_t registered) const {
    if (registered >= functions_.size()) refuse_latecomer();
    return functions_[registered];
  }
  /// Tells two programs apart by where their functions are.
  [[nodiscard]] std::string fingerprint() const;
  /// The files are read once.
  [[nodiscard]] const CodeFile& code() const;

  [[nodiscard]] std::uint64_t locate(const void* function) const;
  [[nodiscard]] void* resolve(std::uint64_t location) const;

  /// As Binding::name_call. Functions of one type share an entry, and the input says which is
  /// meant.
  static std::string name_call(std::uint16_t function, std::span<const std::byte> input);
  /// Whether this process has memory there.
  static bool is_mapped(std::uintptr_t address);

 private:
  struct Module {
    std::string path;
    std::uint64_t key = 0;  ///< From its file's name, in the bits that an offset leaves.
    std::uintptr_t base = 0;
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    std::string identity{};  ///< Of its file, at the scan.
  };

  OwnProgram();
  void find_modules();
  [[noreturn]] static void refuse_latecomer();
  [[nodiscard]] CodeFile read_code() const;
  [[nodiscard]] std::string name_at(std::uint64_t location) const;

  std::vector<Module> modules_;  ///< Those that travel, the executable first.
  std::vector<detail::Entry> entries_;
  std::vector<const std::type_info*> names_;
  std::vector<std::uint16_t> functions_;
};

/// A program that the nodes have, with one function.
CodeFile code_of_command(const std::vector<std::string>& command, const std::string& function);

}  // namespace fallow::client
