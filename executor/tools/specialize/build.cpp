#include "executor/tools/specialize/build.hpp"

#include <unistd.h>

#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/wasm/functions.hpp"
#include "executor/sandbox/container.hpp"
#include "executor/tools/specialize/module.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;

Container build_container(const ImageCache& cache, const wire::Enter& order, const fs::path& output,
                          const fs::path& work) {
  Container container{
      .scratch = work,
      .environment = order.build.is_in_base ? order.environment : order.build.environment,
      .arguments = {"/bin/sh", std::string(kImageFolder) + "/build"}};
  std::ranges::copy(order.build.arguments, std::back_inserter(container.arguments));
  if (value_of(container.environment, "PATH").empty())
    set_variable(container.environment, "PATH=/usr/local/bin:/usr/bin:/bin");
  for (const std::string& entry :
       {std::string("IMAGE=") + kImageFolder, std::string("OUT=") + kBuildFolder,
        std::string("WORK=/tmp"), std::string("HOME=/tmp"),
        "JOBS=" + value_of(order.build.environment, "JOBS")})
    set_variable(container.environment, entry);
  for (const std::string& folder :
       order.build.is_in_base ? std::vector<std::string>() : order.build.folders) {
    std::error_code ignored;
    const bool is_the_systems =
        folder == "/bin" || folder == "/sbin" || folder == "/lib" || folder == "/lib64";
    if (!is_the_systems && fs::is_directory(folder, ignored) && access(folder.c_str(), X_OK) == 0)
      container.mounts.push_back({folder, folder});
  }
  container.mounts.insert(container.mounts.end(), {{image_folder(cache, order), kImageFolder},
                                                   {output, kBuildFolder, false}});
  order.build.is_in_base ? container.stand_on(cache.files_of(order.base.key))
                         : container.stand_on_node();
  return container;
}

void build_module(const fs::path& file, const wire::Build& build, const fs::path& library,
                  const fs::path& work, const std::function<void()>& on_progress) {
  const std::string module = read_file(file);
  wasm::functions_of(wasm::ModuleInfo::of(module));
  const auto jobs = to_number<unsigned>(value_of(build.environment, "JOBS"));
  compile_module(module, library, {build.environment, work, jobs.value_or(1), on_progress});
  remove_tree(work);
}

}  // namespace

void run_build(const ImageCache& cache, const wire::Enter& order, const fs::path& output,
               const std::function<void()>& on_progress) {
  const auto [work, lock] = cache.make_temporary();
  if (order.build.bubblewrap.empty())
    return build_module(image_folder(cache, order) / wire::kModuleName, order.build,
                        output / kLibraryName, work, on_progress);
  const CapturedOutput transcript = run_aloud(
      in_bubblewrap(build_container(cache, order, output, work), order.build.bubblewrap, false),
      on_progress);
  remove_tree(work);
  if (transcript.status == 0 && fs::exists(output / kLibraryName)) return;
  const bool lacks_memory = transcript.ending.find("Killed") != std::string::npos ||
                            transcript.ending.find("out of memory") != std::string::npos;
  fail(ErrorCode::bad_code, "its build failed{}. The build's last words were:\n{}",
       lacks_memory ? ", perhaps for lack of memory: lease more" : "", transcript.ending);
}

}  // namespace fallow::executor
