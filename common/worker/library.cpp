#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>

#include <cstring>
#include <filesystem>

#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/worker/backtrace.hpp"
#include "common/worker/code.hpp"
#include "common/worker/debugger.hpp"
#include "common/worker/open_files.hpp"

extern "C" const ElfW(Ehdr) __ehdr_start;  // NOLINT: the linker's name for our own header.

namespace fallow::worker {
namespace {

class Library final : public Code {
 public:
  /// `handle` is as for dlsym.
  Library(std::vector<void*> entries, void* handle)
      : entries_(std::move(entries)), files_(handle) {}

  int run(std::size_t function, Invocation& call) override {
    const int status = reinterpret_cast<Entry>(entries_[function])(&call);
    files_.flush();
    return status;
  }

 private:
  std::vector<void*> entries_;
  OpenFiles files_;
};

/// FALLOW_INIT has nobody to reply to, so what it writes is dropped.
class InitCall final : public Invocation {
 public:
  explicit InitCall(const std::string& bytes) : input_(Mapping::anonymous(bytes.size() + 1)) {
    std::memcpy(input_.data(), bytes.data(), bytes.size());
    begin(input_.bytes().first(bytes.size()), room_.bytes(), room_.size());
  }

 private:
  ByteSpan move_reply(std::size_t /*size*/) noexcept override { return {}; }

  Mapping input_;
  Mapping room_ = Mapping::anonymous(kMiB);
};

std::string_view as_text(const Mapping& mapping) {
  return {reinterpret_cast<const char*>(mapping.data()), mapping.size()};
}

bool holds_same_bytes(const std::string& path, std::string_view bytes) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file && file_size(file.get()) == bytes.size() &&
         read_all(file.get(), bytes.size(), path) == bytes;
}

/// The node's copy, which a rebuild cannot change under a running worker; unless the library finds
/// things beside itself or a tool is to name it, and the node sees the very file that the caller
/// named.
std::string choose_path(const wire::Load& order, int file) {
  const Mapping mapping = Mapping::shared(file, 0, file_size(file), Mapping::Access::read);
  const std::string_view bytes = as_text(mapping);
  ElfW(Ehdr) header{};
  std::memcpy(&header, bytes.data(), std::min(sizeof header, bytes.size()));
  // For another machine's library, dlopen only says that there is no such file.
  if (header.e_machine != __ehdr_start.e_machine) {
    fail(ErrorCode::bad_code,
         "it was built for another architecture (ELF machine {}, and the node's is {}). Build it "
         "for the node",
         header.e_machine, __ehdr_start.e_machine);
  }
  const bool needs_origin = bytes.find("$ORIGIN") != std::string_view::npos ||
                            bytes.find("${ORIGIN}") != std::string_view::npos;
  const bool has_tool = !order.wrapper.empty() || order.waits_for_debugger;
  if ((needs_origin || has_tool) && holds_same_bytes(order.code_path, bytes))
    return order.code_path;
  std::string path = path_for_tools(file);
  name_module(path, path, std::filesystem::path(order.code_path).filename());
  return path;
}

[[noreturn]] void explain_load_failure(const std::string& path, bool is_of_image) {
  std::string why = dlerror();
  if (why.starts_with(path + ": ")) why.erase(0, path.size() + 2);
  const char* remedy = "";
  if (why.find("undefined symbol") != std::string::npos) {
    remedy = ". Link the library against whatever defines it";
  } else if (is_of_image) {
    remedy = ". Add what it needs to the image's base, or mount that";
  } else if (why.find("cannot open shared object") != std::string::npos) {
    remedy =
        ". Only the library itself is sent to the node: install what it needs there, put that "
        "on a shared file system and in LD_LIBRARY_PATH, or link it statically";
  }
  fail(ErrorCode::bad_code, "{}{}", why, remedy);
}

int absent_function(fallow_call* call) {
  return fallow_fail(call, "the image's variant for this node has no such function");
}

std::unique_ptr<Code> load(const wire::Load& order, const std::string& path, bool is_of_image) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) explain_load_failure(path, is_of_image);

  const bool is_rfaas = order.abi == wire::Abi::rfaas;
  std::vector<void*> entries;
  for (const std::string& name : order.functions) {
    entries.push_back(dlsym(library, (is_rfaas ? name : "fallow_function_" + name).c_str()));
    if (entries.back() == nullptr && is_of_image)
      entries.back() = reinterpret_cast<void*>(absent_function);
    if (entries.back() == nullptr) fail(ErrorCode::bad_code, "it does not export {}", quote(name));
  }
  if (order.waits_for_debugger) await_debugger();
  if (is_rfaas) return adapt_rfaas(std::move(entries));
  if (void* init = dlsym(library, "fallow_init"))
    run_init([=](Invocation& call) { return reinterpret_cast<Entry>(init)(&call); }, order.init);
  return std::make_unique<Library>(std::move(entries), library);
}

}  // namespace

void run_init(const std::function<int(Invocation&)>& init, const std::string& bytes,
              bool is_programs) {
  InitCall call(bytes);
  int status = 0;
  try {
    status = init(call);
  } catch (const CallAborted& aborted) {
    fail(ErrorCode::init_failed, "FALLOW_INIT failed: {}", aborted.what());
  } catch (...) {
    fail(ErrorCode::init_failed, "FALLOW_INIT threw {}", describe_current_exception());
  }
  if (status != 0 && is_programs) fail(ErrorCode::init_failed, "{}", call.message());
  if (status != 0) {
    fail(ErrorCode::init_failed, "FALLOW_INIT returned {}{}{}", status,
         call.message().empty() ? "" : ": ", call.message());
  }
}

std::unique_ptr<Code> load_library(const wire::Load& order, Fd file) {
  // It stays open: the loader knows libraries by name, and the number is part of this one's.
  return load(order, choose_path(order, file.release()), false);
}

std::unique_ptr<Code> load_images_library(const wire::Load& order, const std::string& path) {
  return load(order, path, true);
}

std::unique_ptr<Code> adopt_entries(const wire::Load& order, std::span<const Entry> entries,
                                    Entry init) {
  if (entries.size() != order.functions.size()) {
    fail(ErrorCode::bad_code, "it has {} on the node, and {} at the caller",
         counted(entries.size(), "function"), order.functions.size());
  }
  if (order.waits_for_debugger) await_debugger();
  if (init != nullptr) run_init([=](Invocation& call) { return init(&call); }, order.init, true);
  std::vector<void*> addresses;
  for (const Entry entry : entries) addresses.push_back(reinterpret_cast<void*>(entry));
  return std::make_unique<Library>(std::move(addresses), RTLD_DEFAULT);
}

}  // namespace fallow::worker
