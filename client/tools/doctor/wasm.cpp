#include "client/code/image_description.hpp"
#include "client/tools/doctor/checks.hpp"
#include "client/tools/mpicc/compiler.hpp"
#include "common/base/text.hpp"
#include "common/node/wasm_tools.hpp"

namespace fallow::doctor {

void check_wasm_compiler(Findings& findings) {
  std::string lacking;
  try {
    lacking = mpicc::what_is_lacking(true);
  } catch (const Error& error) {
    lacking = error.what();
  }
  if (lacking.empty()) return findings.ok("wasm", "this machine can build modules, from C and C++");
  findings.add(
      finding_of("wasm", Level::note, "modules cannot be built here: " + lacking, "Install clang"));
}

Finding judge_wasm_tools(const v1::NodeContact& node) {
  image::Needs lacking = image::needs_of_modules();
  std::erase_if(lacking, [&](const std::string& need) {
    return std::ranges::count(node.features(), need) > 0;
  });
  if (lacking.empty()) return {"wasm", Level::ok, "the executor can compile and run modules"};
  return {"wasm", Level::note,
          "the executor lacks " + join(lacking, ", ") + ", so it gets no Wasm leases",
          node::how_to_get(lacking) + "; then restart the executor"};
}

}  // namespace fallow::doctor
