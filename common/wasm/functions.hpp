#pragma once

#include <fallow/function.h>

#include "common/wasm/wasi.hpp"

namespace fallow::wasm {

/// The names of a module's functions, in order. Throws `bad_code` unless a worker could run it.
std::vector<std::string> functions_of(const ModuleInfo& module_info);

/// A module of functions. It stands between the `fallow_call` that a function sees, in the module's
/// memory, and the worker's. docs/protocol.md has what the module must export for that.
class Functions : NonMovable {
 public:
  Functions(ModuleInfo module_info, const std::string& library, Bytes most_memory,
            Wasi::Setting setting);

  /// With no `functions`, they serve only to check a module.
  static std::vector<Offer> offers(Functions* functions);

  /// Of the export, if there is one.
  [[nodiscard]] std::optional<std::size_t> find(const std::string& name) const {
    return instance_.module_info().find(name, "i:i");
  }
  /// After a trap it is not, until it is started again.
  [[nodiscard]] bool is_whole() const { return instance_.is_whole(); }

  // These throw a Trap.

  void start();
  /// `capacity` is the largest reply that the caller can take.
  int run(std::size_t function, fallow_call& call, std::size_t capacity);

 private:
  /// Memory of the module's that is kept from call to call.
  struct Room {
    Address address = 0;
    std::size_t size = 0;
  };
  /// A copy of the caller's span.
  struct BorrowedSpan {
    ByteSpan original;
    Address copy;
    bool is_writable;
  };

  bool make_room(Room& room, std::size_t size, bool keeps_contents);
  /// Throws if the module has none.
  ByteSpan insist_on_room(Room& room, std::size_t size);
  int enter(std::size_t function);
  void return_borrowed_spans(bool has_succeeded);
  int save_checkpoint(fallow_order& order);
  int restore_checkpoint(fallow_order& order);
  [[noreturn]] void explain(const Trap& trap) const;

  // The imports.

  Address reply(Address call, std::uint32_t size);
  std::int32_t record_failure(Address call, Address message);
  Address borrow(Address call, Address remote_span);
  std::int32_t perform(Address call, Address place);
  static void combine(const void* left, void* right, std::size_t count, void* context);

  fallow_call& running_call();

  Instance instance_;
  Wasi wasi_;
  Room frame_;  ///< The module's own `fallow_call`.
  Room input_;
  Room reply_;
  Room operands_;
  Room reason_;
  Room restored_;

  // Of the running call.
  fallow_call* call_ = nullptr;
  std::size_t capacity_ = 0;
  std::size_t reply_size_ = 0;
  bool was_refused_ = false;
  bool lacked_room_ = false;
  std::vector<BorrowedSpan> borrowed_spans_;
  std::exception_ptr operators_failure_;
};

}  // namespace fallow::wasm
