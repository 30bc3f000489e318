#include "common/wasm/functions.hpp"

#include "common/base/text.hpp"
#include "common/wasm/order.hpp"
#include "common/wire/frame.hpp"
#include "common/wire/limits.hpp"

namespace fallow::wasm {
namespace {

constexpr const char* kServicesModule = "fallow1";
constexpr std::string_view kPrefix = "fallow_function_";

/// A `fallow_call` with 32-bit pointers.
struct Frame {
  std::uint32_t size;
  Address input;
  std::uint32_t input_size;
  Address services;  ///< For the module to set.
};

struct UsersOperator {
  Functions* functions;
  const Order& order;
};

constexpr std::size_t kLeastRoom = 256;
/// More goes back to the module's heap after the call.
constexpr std::size_t kMostKept = 16 * kMiB;

}  // namespace

std::vector<std::string> functions_of(const ModuleInfo& module_info) {
  std::vector<std::string> names;
  for (const ModuleInfo::Export& entry : module_info.exports) {
    if (!entry.name.starts_with(kPrefix)) continue;
    if (!entry.type || module_info.types[*entry.type] != "i:i" ||
        printable(entry.name) != entry.name)
      fail(ErrorCode::bad_code, "its export {} is no FALLOW_FUNCTION", quote(entry.name));
    names.push_back(entry.name.substr(kPrefix.size()));
  }
  if (names.empty() && module_info.find("_start", ":"))
    fail(ErrorCode::bad_code, "it is a program, with no FALLOW_FUNCTION. Run it with fallow-wasm");
  link(module_info, Functions::offers(nullptr));
  if (names.empty())
    fail(ErrorCode::bad_code, "it exports no function. Define one with FALLOW_FUNCTION");
  if (names.size() > limits::kFunctions)
    fail(ErrorCode::limit_exceeded, "it exports more than {} functions", limits::kFunctions);
  if (!module_info.find("fallow_reallocate", "ii:i"))
    fail(ErrorCode::bad_code,
         "it does not export fallow_reallocate. Build it with this release's "
         "<fallow/function.h>");
  std::ranges::sort(names);
  return names;
}

std::vector<Offer> Functions::offers(Functions* functions) {
  std::vector<Offer> all = Wasi::offers(functions != nullptr ? &functions->wasi_ : nullptr);
  all.insert(all.end(), {offer<&Functions::reply>(kServicesModule, "reply", functions),
                         offer<&Functions::record_failure>(kServicesModule, "fail", functions),
                         offer<&Functions::borrow>(kServicesModule, "borrow", functions),
                         offer<&Functions::perform>(kServicesModule, "perform", functions)});
  return all;
}

Functions::Functions(ModuleInfo module_info, const std::string& library, Bytes most_memory,
                     Wasi::Setting setting)
    : instance_(std::move(module_info), library, most_memory),
      wasi_(instance_, std::move(setting)) {
  functions_of(instance_.module_info());
  instance_.imports = link(instance_.module_info(), offers(this));
}

void Functions::start() {
  frame_ = input_ = reply_ = operands_ = reason_ = restored_ = {};
  call_ = nullptr;
  borrowed_spans_.clear();
  operators_failure_ = nullptr;
  wasi_.reset();
  wasi_.clear_last_words();
  try {
    instance_.start();
    for (Room* room : {&frame_, &input_, &reply_}) insist_on_room(*room, kLeastRoom);
  } catch (const Trap& trap) {
    explain(trap);
  }
}

bool Functions::make_room(Room& room, std::size_t size, bool keeps_contents) {
  if (size <= room.size) return true;
  if (!keeps_contents && room.address != 0)
    instance_.reallocate(std::exchange(room, {}).address, 0);
  // Doubling keeps a reply that grows in small steps from being moved every time.
  for (const std::size_t wanted : {std::max({size, 2 * room.size, kLeastRoom}), size}) {
    if (const Address address = instance_.reallocate(room.address, wanted); address != 0) {
      room = {address, instance_.at(address, wanted).size()};
      return true;
    }
  }
  return false;
}

ByteSpan Functions::insist_on_room(Room& room, std::size_t size) {
  if (!make_room(room, size, false))
    throw Trap(ErrorCode::out_of_memory, fmt::format("with {} to copy in, {}", format_bytes(size),
                                                     instance_.describe_shortage()));
  return instance_.at(room.address, size);
}

int Functions::run(std::size_t function, fallow_call& call, std::size_t capacity) {
  call_ = &call;
  capacity_ = capacity;
  reply_size_ = 0;
  was_refused_ = lacked_room_ = false;
  wasi_.clear_last_words();
  instance_.begin_call();
  try {
    return enter(function);
  } catch (const Trap& trap) {
    explain(trap);
  }
}

int Functions::enter(std::size_t function) {
  fallow_call& call = *call_;
  if (call.input_size >= input_.size) insist_on_room(input_, call.input_size + 1);
  std::byte* memory = instance_.memory().data();
  std::memcpy(memory + input_.address, call.input, call.input_size);
  const Frame frame{sizeof frame, input_.address, static_cast<std::uint32_t>(call.input_size), 0};
  std::memcpy(memory + frame_.address, &frame, sizeof frame);

  const auto status = instance_.call<std::int32_t>(function, frame_.address);

  if (!borrowed_spans_.empty()) [[unlikely]]
    return_borrowed_spans(status == 0);
  if (status == 0 && !was_refused_ && !lacked_room_ && reply_size_ > 0) {
    if (void* room = fallow_reply(&call, reply_size_))
      std::memcpy(room, memory + reply_.address, reply_size_);
  }
  for (Room* room : {&input_, &reply_, &operands_, &restored_}) {
    if (room->size > kMostKept && status == 0) [[unlikely]]
      instance_.reallocate(std::exchange(*room, {}).address, 0);
  }
  if (lacked_room_) [[unlikely]]
    throw Trap(ErrorCode::out_of_memory, "as it made its reply, " + instance_.describe_shortage());
  return status;
}

void Functions::return_borrowed_spans(bool has_succeeded) {
  for (const BorrowedSpan& borrowed : std::exchange(borrowed_spans_, {})) {
    if (has_succeeded && borrowed.is_writable)
      copy_bytes(instance_.at(borrowed.copy, borrowed.original.size()), borrowed.original.data());
    instance_.reallocate(borrowed.copy, 0);
  }
}

/// A failed assert or a C++ exception says why on standard error, and then is only `unreachable`.
void Functions::explain(const Trap& trap) const {
  const std::string_view said = trim(wasi_.last_words());
  if (said.empty()) throw trap;
  throw Trap(trap.code(), fmt::format("{}. It last printed:\n{}", trap.what(), said));
}

// The imports.

fallow_call& Functions::running_call() {
  if (call_ == nullptr) throw instance_.misuse("no call is running");
  return *call_;
}

Address Functions::reply(Address /*call*/, std::uint32_t size) {
  // The worker only has to know of the last size, unless it refuses one.
  if (size > capacity_ || was_refused_) [[unlikely]] {
    was_refused_ = fallow_reply(&running_call(), size) == nullptr;
    if (was_refused_) return 0;
  }
  lacked_room_ = !make_room(reply_, std::max(size, 1U), reply_size_ > 0);
  if (lacked_room_) return 0;
  reply_size_ = size;
  return reply_.address;
}

std::int32_t Functions::record_failure(Address /*call*/, Address message) {
  constexpr std::size_t kLongestMessage = 4096;
  if (message == 0) return fallow_fail(&running_call(), nullptr);
  const auto* text = reinterpret_cast<const char*>(instance_.at(message, 1).data());
  const std::size_t most = std::min(kLongestMessage, instance_.memory().size() - message);
  return fallow_fail(&running_call(), std::string(text, strnlen(text, most)).c_str());
}

Address Functions::borrow(Address /*call*/, Address remote_span) {
  fallow_call& call = running_call();
  // From the caller's own bytes, so that the module cannot make one up.
  const std::uint64_t offset = remote_span - input_.address;
  if (offset + sizeof(wire::RemoteSpan) > call.input_size)
    throw instance_.misuse("that is no span of the caller's");
  wire::RemoteSpan given;
  std::memcpy(static_cast<void*>(&given), static_cast<const std::byte*>(call.input) + offset,
              sizeof given);
  const Address copy = instance_.reallocate(0, given.size);
  if (copy == 0)
    throw Trap(ErrorCode::out_of_memory,
               "with a span to copy in, " + instance_.describe_shortage());
  auto* original = static_cast<std::byte*>(call.services->borrow(&call, &given));
  if (original == nullptr) throw std::bad_alloc();
  std::memcpy(instance_.at(copy, given.size).data(), original, given.size);
  borrowed_spans_.push_back({{original, given.size}, copy, given.is_writable != 0});
  return copy;
}

std::int32_t Functions::perform(Address /*call*/, Address place) {
  fallow_call& call = running_call();
  auto order = instance_.load<Order>(place);
  const auto [in_bytes, out_bytes] = extents_of(order, call);
  // Where nothing is to be touched the worker gets NULL, which it refuses if it does need memory.
  const auto reach = [&](Address address, std::uint64_t size) {
    return address == 0 || size == 0 ? nullptr : instance_.at(address, size).data();
  };
  UsersOperator users{this, order};
  fallow_order ours{order.what,
                    order.peer,
                    order.tag,
                    order.type,
                    reach(order.in, in_bytes),
                    reach(order.out, out_bytes),
                    order.count,
                    order.number,
                    {order.op, order.combine != 0 ? combine : nullptr, &users}};
  int result = 0;
  if (order.what == FALLOW_DETAIL_CHECKPOINT) {
    result = save_checkpoint(ours);
  } else if (order.what == FALLOW_DETAIL_RESTORE) {
    result = restore_checkpoint(ours);
    order.out = restored_.address;
  } else {
    result = call.services->perform(&call, &ours);
  }
  if (operators_failure_) std::rethrow_exception(std::exchange(operators_failure_, nullptr));

  order.peer = ours.peer;
  order.tag = ours.tag;
  order.count = static_cast<std::uint32_t>(ours.count);
  order.number = ours.number;
  if (order.what == FALLOW_DETAIL_WHY && ours.in != nullptr) {
    const std::string why = static_cast<const char*>(ours.in);
    std::memcpy(insist_on_room(reason_, why.size() + 1).data(), why.c_str(), why.size() + 1);
    order.in = reason_.address;
  }
  instance_.store(place, order);
  return result;
}

/// The worker saves the spans and the reply too, of which the module has its own copies.
int Functions::save_checkpoint(fallow_order& order) {
  order.type = 0;  // Or the worker would take the module's bytes for pointers.
  for (const BorrowedSpan& borrowed : borrowed_spans_) {
    if (borrowed.is_writable)
      copy_bytes(instance_.at(borrowed.copy, borrowed.original.size()), borrowed.original.data());
  }
  if (reply_size_ == 0 || was_refused_) return call_->services->perform(call_, &order);
  auto* room = static_cast<std::byte*>(fallow_reply(call_, reply_size_));
  if (room == nullptr) throw std::bad_alloc();
  copy_bytes(instance_.at(reply_.address, reply_size_), room);
  const int result = call_->services->perform(call_, &order);
  fallow_reply(call_, 0);
  return result;
}

int Functions::restore_checkpoint(fallow_order& order) {
  order.out = insist_on_room(restored_, std::max<std::size_t>(order.count, 1)).data();
  if (const int result = call_->services->perform(call_, &order); result != 0) return result;
  for (const BorrowedSpan& borrowed : borrowed_spans_) {
    if (borrowed.is_writable)
      copy_bytes(borrowed.original, instance_.at(borrowed.copy, borrowed.original.size()).data());
  }
  const std::size_t saved = order.number;
  if (saved == 0) return 0;
  if (saved > reply_size_ && reply(0, static_cast<std::uint32_t>(saved)) == 0)
    throw Trap(ErrorCode::out_of_memory,
               "with a checkpoint's reply to copy in, " + instance_.describe_shortage());
  std::memcpy(instance_.at(reply_.address, saved).data(), fallow_reply(call_, saved), saved);
  fallow_reply(call_, 0);
  return 0;
}

/// The values may be the worker's own, which the module cannot reach.
void Functions::combine(const void* left, void* right, std::size_t count, void* context) {
  const auto& [self, order] = *static_cast<UsersOperator*>(context);
  try {
    const std::size_t bytes = count * group::bytes_of_type(order.type);
    const std::size_t apart = round_up(bytes, 16);
    std::byte* room = self->insist_on_room(self->operands_, 2 * apart).data();
    std::memcpy(room, left, bytes);
    std::memcpy(room + apart, right, bytes);
    const Address first = self->operands_.address;
    self->instance_.call_back(order.combine, {first, static_cast<Address>(first + apart),
                                              static_cast<std::uint32_t>(count), order.context});
    std::memcpy(right, room + apart, bytes);
  } catch (...) {
    self->operators_failure_ = std::current_exception();
    throw;
  }
}

}  // namespace fallow::wasm
