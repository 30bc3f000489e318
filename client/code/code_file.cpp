#include "client/code/code_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "client/code/image_registry.hpp"
#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/image/elf.hpp"
#include "common/wasm/module_info.hpp"
#include "common/wire/limits.hpp"

namespace fallow::client {
namespace {

std::string read_library(const std::string& name) {
  const Fd file(open(name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) {
    fail(ErrorCode::bad_code, "{}. Give the path of a shared library, or of a Wasm module",
         errno_text());
  }
  if (access((name + "/oci-layout").c_str(), F_OK) == 0)
    fail(ErrorCode::bad_code, "it is an image. Write oci: before its path");
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::bad_code, "it is {}. Give the path of a shared library, or of a Wasm module",
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  return read_all(file.get(), limits::kCode, "it");
}

std::vector<std::string> list_functions(std::string_view library, Abi abi) {
  const std::string_view prefix = abi == Abi::rfaas ? "" : "fallow_function_";
  std::vector<std::string> functions;
  for (const std::string& symbol : image::exported_functions(library)) {
    if (abi == Abi::rfaas && symbol.starts_with("fallow_function_")) {
      fail(ErrorCode::bad_code, "it is written with FALLOW_FUNCTION. Leave out --abi rfaas");
    }
    // In an rFaaS library the rest are C++'s own, or the toolchain's.
    if (symbol.starts_with(prefix) && !symbol.starts_with('_')) {
      functions.push_back(symbol.substr(prefix.size()));
    }
  }
  if (functions.empty()) {
    fail(ErrorCode::bad_code, "it exports no function. {}",
         abi == Abi::rfaas
             ? "Declare them extern \"C\""
             : "Define one with FALLOW_FUNCTION, or for an rFaaS library use --abi rfaas");
  }
  if (functions.size() > limits::kFunctions) {
    fail(ErrorCode::limit_exceeded, "it exports more than {} functions", limits::kFunctions);
  }
  return functions;
}

}  // namespace

std::string CodeFile::identity() const {
  if (image) return image->image().digest;
  return digest.empty() ? sha256(*bytes) : digest;
}

CodeFile CodeFile::read(const std::string& name, Abi abi, const std::string& copy) {
  const std::string& source = copy.empty() ? name : copy;
  try {
    if (image::is_reference(name)) {
      if (abi != Abi::fallow)
        fail(ErrorCode::bad_code,
             "an image is written with FALLOW_FUNCTION. Leave out --abi rfaas");
      const auto image = std::make_shared<const ImageCode>(source);
      return {.name = name, .functions = image->description().functions, .image = image};
    }
    CodeFile code{.name = name, .bytes = std::make_shared<std::string>(read_library(source))};
    if (wasm::is_module(*code.bytes)) {
      if (abi != Abi::fallow)
        fail(ErrorCode::bad_code,
             "a module is written with FALLOW_FUNCTION. Leave out --abi rfaas");
      const auto image = std::make_shared<const ImageCode>(ImageCode::of_module(*code.bytes));
      return {.name = name, .functions = image->description().functions, .image = image};
    }
    if (name.ends_with(".wasm"))
      fail(ErrorCode::bad_code,
           "it is malformed: it does not begin as a Wasm module does. Build or copy it again");
    code.functions = list_functions(*code.bytes, abi);
    for (const std::string& needed : image::needed_libraries(*code.bytes)) {
      if (needed == "libc.so" || needed.starts_with("libc.musl-"))
        fail(ErrorCode::bad_code,
             "it was built for musl, as on Alpine, and a worker needs glibc. Build it on a system "
             "such as Debian or Rocky");
    }
    std::error_code ignored;
    code.path = std::filesystem::absolute(name, ignored);
    return code;
  } catch (const Error& error) {
    fail(error.code(), "cannot load {}: {}", quote(name), error.what());
  }
}

std::string copy_of_code(const std::string& name, const std::string& folder) {
  if (!image::is_reference(name)) return folder + "/code";
  const bool is_local = name.starts_with("oci:");
  return image::OciReference{folder + "/code", is_local ? image::OciReference::parse(name).tag : ""}
      .reference();
}

void copy_code(const std::string& name, const std::string& folder) {
  if (!image::is_reference(name)) return copy_contents(name, folder + "/code");
  if (!name.starts_with("oci:")) return image::copy_image(name, copy_of_code(name, folder));
  std::filesystem::copy(image::OciReference::parse(name).folder, folder + "/code",
                        std::filesystem::copy_options::recursive);
}

std::uint16_t find_function(const std::vector<std::string>& functions, std::string_view name,
                            std::string_view code) {
  const auto found = std::ranges::lower_bound(functions, name, std::less<>());
  if (found != functions.end() && *found == name) {
    return static_cast<std::uint16_t>(found - functions.begin());
  }
  constexpr std::size_t kMostListed = 60;
  std::vector<std::string> listed = functions;
  if (listed.size() > kMostListed) {
    listed.resize(kMostListed);
    listed.push_back(fmt::format("and {} more", functions.size() - kMostListed));
  }
  const auto guess = nearest(name, functions);
  fail(ErrorCode::unknown_function, "{} has no function {}. {}It has: {}", quote(code), quote(name),
       guess ? fmt::format("Did you mean {}? ", quote(*guess)) : "", printable(join(listed, ", ")));
}

}  // namespace fallow::client
