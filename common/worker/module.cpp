// Code that is a Wasm module.
#include <fcntl.h>

#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/wasm/functions.hpp"
#include "common/worker/code.hpp"
#include "common/worker/debugger.hpp"

namespace fallow::worker {
namespace {

/// The rest is the worker's own, so that the module's malloc fails before the worker is killed.
Bytes modules_share_of(Bytes memory) { return memory - std::min(memory / 4, 64 * kMiB); }

wasm::Wasi::Setting setting_of(const wire::Load& order, const std::string& image) {
  wasm::Wasi::Setting setting{{wire::kModuleName}, current_environment(), order.folders, true};
  // A link there would let the image grant itself any folder.
  if (is_directory(std::filesystem::symlink_status(image + "/data")))
    setting.folders.push_back({image + "/data", "/fallow/data"});
  set_variable(setting.environment, "FALLOW_IMAGE=/fallow");
  return setting;
}

class Module final : public Code {
 public:
  Module(const wire::Load& order, const std::string& image, const std::string& library)
      : functions_(wasm::ModuleInfo::of(read_file(image + "/" + wire::kModuleName)), library,
                   modules_share_of(order.memory), setting_of(order, image)),
        init_(functions_.find("fallow_init")),
        init_bytes_(order.init) {
    for (const std::string& name : order.functions) {
      const auto entry = functions_.find("fallow_function_" + name);
      if (!entry) fail(ErrorCode::bad_code, "it does not export {}", quote(name));
      entries_.push_back(*entry);
    }
    start();
  }

  int run(std::size_t function, Invocation& call) override {
    // Only now, since until its call had ended the last one's group may have written to its memory.
    if (!is_ready_ || !functions_.is_whole()) [[unlikely]]
      start();
    return enter(entries_[function], call);
  }

 private:
  void start() {
    is_ready_ = false;
    try {
      functions_.start();
      if (init_) run_init([this](Invocation& call) { return enter(*init_, call); }, init_bytes_);
    } catch (const Error& error) {
      throw CallAborted(error);
    }
    is_ready_ = true;
  }

  int enter(std::size_t entry, Invocation& call) {
    try {
      return functions_.run(entry, call, call.capacity());
    } catch (const wasm::Trap& trap) {
      throw CallAborted(trap);
    }
  }

  wasm::Functions functions_;
  std::vector<std::size_t> entries_;
  std::optional<std::size_t> init_;
  std::string init_bytes_;
  bool is_ready_ = false;
};

}  // namespace

std::unique_ptr<Code> load_module(const wire::Load& order, const std::string& image,
                                  const std::string& library) {
  if (order.waits_for_debugger) await_debugger();
  return std::make_unique<Module>(order, image, library);
}

}  // namespace fallow::worker
