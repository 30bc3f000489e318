#include "executor/worker/program.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/base/mapping.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "common/wire/program.hpp"
#include "executor/worker/wrapper.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;

struct Part {
  fs::path path;
  std::string_view bytes;
  bool is_on_node = false;
};

std::string_view text_of(const Mapping& mapping) {
  return {reinterpret_cast<const char*>(mapping.data()), mapping.size()};
}

bool has_same(const fs::path& path, std::string_view bytes) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file && file_size(file.get()) == bytes.size() &&
         text_of(Mapping::shared(file.get(), 0, bytes.size(), Mapping::Access::read)) == bytes;
}

std::vector<Part> parts_of(const wire::Program& program, std::string_view code) {
  std::vector<Part> parts(program.files.size());
  for (std::size_t i = parts.size(); i-- > 0;) {
    const auto& [path, size] = program.files[i];
    if (size == 0 || size > code.size()) fail(ErrorCode::bad_code, "it is cut short");
    const std::string_view bytes = code.substr(code.size() - size);
    parts[i] = {path, bytes, has_same(path, bytes)};
    code.remove_suffix(size);
  }
  return parts;
}

int keep_open(int descriptor) {
  check_system(fcntl(descriptor, F_SETFD, 0), "pass on a descriptor");
  return descriptor;
}

/// In memory, since a node's scratch folder may be small or forbid programs.
std::string place(const Part& part, wire::Handover& handover) {
  if (part.is_on_node) return part.path;
  Fd file = make_memfd("fallow-program", part.bytes);
  check_system(fchmod(file.get(), S_IRWXU), "make the program executable");
  handover.descriptors.push_back(keep_open(file.release()));
  return path_of(handover.descriptors.back());
}

/// The loader's lists have no way to quote these.
bool can_be_listed(const std::string& path) {
  return path.find_first_of(" :;$") == std::string::npos;
}

std::string make_folder() {
  for (const std::string& parent : {environment_variable("TMPDIR").value_or("/tmp"),
                                    std::string("/tmp"), std::string("/dev/shm")}) {
    std::string folder = parent + "/fallow-libraries-XXXXXX";
    if (can_be_listed(folder) && mkdtemp(folder.data()) != nullptr) return folder;
  }
  fail_errno("make a folder for the program's libraries, in $TMPDIR, /tmp or /dev/shm");
}

/// Preloading wins over any path that is built into the program. A library without a soname is
/// still looked for by its file's name, which the folder has.
void steer_loader(std::span<const Part> libraries, wire::Handover& handover) {
  handover.folder = make_folder();
  handover.library_path = environment_variable("LD_LIBRARY_PATH").value_or("");
  handover.preload = environment_variable("LD_PRELOAD").value_or("");
  std::vector<std::string> preload;
  for (const Part& library : libraries) {
    const std::string link = handover.folder / library.path.filename();
    check_system(symlink(place(library, handover).c_str(), link.c_str()), "make " + quote(link));
    // Under its own path it can still find what lies beside it.
    preload.push_back(library.is_on_node && can_be_listed(library.path) ? library.path.string()
                                                                        : link);
  }
  const std::string rest = handover.library_path.empty() ? "" : ":" + handover.library_path;
  setenv("LD_LIBRARY_PATH", (handover.folder + rest).c_str(), 1);
  setenv("LD_PRELOAD", join(preload, ":").c_str(), 1);
}

}  // namespace

void launch_program(wire::Load order, const Fd& code, const Fd& page, bool is_in_a_sandbox) {
  const Mapping mapping =
      Mapping::shared(code.get(), 0, file_size(code.get()), Mapping::Access::read);
  const auto program = wire::decode<wire::Program>(text_of(mapping));
  const std::vector<Part> parts = parts_of(program, text_of(mapping));
  wire::Handover handover{std::move(order), keep_open(page.get())};

  const std::string executable =
      parts.empty() ? program.arguments.at(0) : place(parts.front(), handover);
  // A sandbox does not have the caller's LD_LIBRARY_PATH.
  if (!parts.empty() && (is_in_a_sandbox || !std::ranges::all_of(parts, &Part::is_on_node)))
    steer_loader(std::span(parts).subspan(1), handover);

  const Fd orders = make_memfd("fallow-handover", wire::encode(handover));
  lseek(orders.get(), 0, SEEK_SET);
  setenv(wire::kHandoverVariable, std::to_string(keep_open(orders.get())).c_str(), 1);
  keep_open(wire::kControlFd);
  if (!handover.load.wrapper.empty()) {
    std::vector<std::string> command = program.arguments;
    command.at(0) = executable;
    run_under(handover.load.wrapper, command);
  }
  execv(executable.c_str(), c_array(program.arguments).data());

  const int why = errno;
  std::error_code ignored;
  if (!handover.folder.empty()) fs::remove_all(handover.folder, ignored);
  const char* remedy = parts.empty() ? "It must be on a file system that the node has"
                                     : "It must be built for the node's architecture and C library";
  fail(ErrorCode::bad_code, "the node cannot run {}: {}. {}", quote(program.arguments.at(0)),
       errno_text(why), remedy);
}

}  // namespace fallow::executor
