#pragma once

#include "common/wasm/module_info.hpp"

namespace fallow::executor {

/// The C that makes wasm2c's `module.h`, for an anonymous module, into the library that
/// common/wasm/compiled.h describes.
std::string glue_for(const wasm::ModuleInfo& module_info);

}  // namespace fallow::executor
