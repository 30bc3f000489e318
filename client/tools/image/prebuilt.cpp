#include "client/tools/image/prebuilt.hpp"

#include <algorithm>

#include "client/tools/image/levels.hpp"
#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/image/cuda.hpp"
#include "common/image/elf.hpp"

namespace fallow::pack {
namespace {

namespace fs = std::filesystem;

/// In avx2/f.so, f.avx2.so, f-avx2.so or f_avx2.so.
const Level* level_in_name(const fs::path& file) {
  const std::string name = lower(fs::path(file).replace_extension().string());
  for (std::size_t start = 0; start < name.size();
       start = std::min(name.find_first_of("/._-", start), name.size()) + 1) {
    const std::string word = name.substr(start, name.find_first_of("/.", start) - start);
    if (const Level* level = level_named(word); level != nullptr && *level->needs != '\0')
      return level;
  }
  return nullptr;
}

/// Extensions of AVX-512 and later, by how their instructions' names start.
void add_extension(std::set<std::string>& needs, const std::string& mnemonic, bool is_evex) {
  for (const auto& [start, feature] : {std::pair("vpdp", is_evex ? "avx512_vnni" : "avx_vnni"),
                                       {"vpermb", "avx512vbmi"},
                                       {"vpermt2b", "avx512vbmi"},
                                       {"vpermi2b", "avx512vbmi"},
                                       {"vpmultishift", "avx512vbmi"},
                                       {"vpshld", "avx512_vbmi2"},
                                       {"vpshrd", "avx512_vbmi2"},
                                       {"vpcompressb", "avx512_vbmi2"},
                                       {"vpcompressw", "avx512_vbmi2"},
                                       {"vpopcnt", "avx512_vpopcntdq"},
                                       {"vpmadd52", "avx512ifma"},
                                       {"vdpbf16", "avx512_bf16"},
                                       {"gf2p8", "gfni"},
                                       {"vgf2p8", "gfni"},
                                       {"tile", "amx_tile"},
                                       {"sha1", "sha_ni"},
                                       {"sha256", "sha_ni"},
                                       {"extrq", "sse4a"},
                                       {"insertq", "sse4a"},
                                       {"adcx", "adx"},
                                       {"adox", "adx"}}) {
    if (mnemonic.starts_with(start)) needs.insert(feature);
  }
  if (is_evex && (mnemonic.ends_with("ph") || mnemonic.ends_with("sh")) &&
      !mnemonic.starts_with("vcvtps2"))
    needs.insert("avx512_fp16");
}

/// By their encodings, so that it errs towards needing too much.
image::Needs x86_needs_in(const std::string& disassembly) {
  int level = 1;
  std::set<std::string> extensions;
  for (const std::string& line : split(disassembly, '\n')) {
    const std::vector<std::string> columns = split(line, '\t');
    if (columns.size() < 3) continue;
    std::string_view bytes = columns[1];
    while (bytes.starts_with("67 ") || bytes.starts_with("64 ") || bytes.starts_with("65 "))
      bytes.remove_prefix(3);
    const std::string mnemonic = columns[2].substr(0, columns[2].find(' '));
    const bool is_evex = bytes.starts_with("62 ");
    const bool has_long_opcode = bytes.substr(0, 12).find("0f 38") != std::string_view::npos ||
                                 bytes.substr(0, 12).find("0f 3a") != std::string_view::npos;
    if (has_long_opcode || mnemonic == "popcnt" || mnemonic == "cmpxchg16b" ||
        mnemonic.ends_with("dup") || mnemonic.starts_with("hadd") || mnemonic.starts_with("addsub"))
      level = std::max(level, 2);
    if (bytes.starts_with("c4 ") || bytes.starts_with("c5 ") || mnemonic == "lzcnt" ||
        mnemonic == "movbe")
      level = std::max(level, 3);
    if (is_evex) level = 4;
    add_extension(extensions, mnemonic, is_evex);
  }
  image::Needs needs(extensions.begin(), extensions.end());
  if (level > 1) needs.insert(needs.begin(), fmt::format("x86-64-v{}", level));
  return needs;
}

/// Nothing if they cannot be read here.
std::optional<image::Needs> needs_of_instructions(const fs::path& library) {
  const std::string bytes = read_file(library);
  if (!image::is_for_this_machine(bytes) || image::architecture_of(bytes) != "x86_64" ||
      find_program("objdump").empty())
    return {};
  return x86_needs_in(
      output_of({{"objdump", "--disassemble", "--insn-width=16", "--", library}}, 10min));
}

std::size_t level_rank(const image::Needs& needs) {
  std::size_t rank = levels().size();
  for (const std::string& need : needs) {
    const Level* level = level_named(need);
    if (level != nullptr && std::string_view(level->name) != "baseline")
      rank = std::min(rank, static_cast<std::size_t>(level - levels().data()));
  }
  return rank;
}

}  // namespace

std::vector<Project::Prebuilt> find_prebuilt(const Project& project) {
  if (!project.prebuilt.empty() || project.has_sources()) return project.prebuilt;
  std::vector<Project::Prebuilt> found;
  for (const fs::path& file : project.files) {
    if (file.extension() != ".so" ||
        read_file(project.folder / file).find("fallow_function_") == std::string::npos)
      continue;
    const Level* level = level_in_name(file);
    std::string name = level != nullptr ? level->name : lower(file.stem().string());
    std::ranges::replace_if(
        name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
    if (std::ranges::count(found, name, &Project::Prebuilt::name) > 0)
      fail(ErrorCode::bad_config,
           "two libraries would be the variant {}. List them under [variants] in fallow.toml",
           quote(name));
    found.push_back({name, project.folder / file});
    if (level != nullptr) found.back().needs = split(level->needs, ' ');
  }
  if (found.empty())
    fail(ErrorCode::invalid_argument,
         "{} has no C or C++ files, no CMakeLists.txt, and no library with a FALLOW_FUNCTION",
         quote(project.folder.string()));
  return found;
}

image::Needs gpu_needs_of(const fs::path& library) {
  const std::string bytes = read_file(library);
  const std::string_view fatbins = image::section_of(bytes, ".nv_fatbin");
  if (fatbins.empty()) return {};
  image::CudaCode code = image::CudaCode::in_fatbins(fatbins);
  const std::string mark = "Cuda compilation tools, release ";
  if (const std::size_t at = bytes.find(mark); at != std::string::npos)
    code.runtime = image::version_in(split(bytes.substr(at + mark.size(), 8), ',').front());
  for (const std::string& name : image::needed_libraries(bytes)) {
    if (code.runtime.empty() && name.starts_with("libcudart.so."))
      code.runtime = image::version_in(name.substr(name.find(".so.") + 4));
  }
  if (code.runtime.empty())
    fail(ErrorCode::bad_config,
         "{} does not say which CUDA built it. Give it a need in fallow.toml, as in \"cuda 12.4 "
         "sm_80\"",
         quote(library.filename().string()));
  return {code.as_need()};
}

bool warn_if_it_may_need_more(const fs::path& library, const std::string& name,
                              const image::Needs& needs) {
  image::Needs more = needs_of_instructions(library).value_or(image::Needs());
  std::erase_if(more, [&](const std::string& need) {
    // Their encodings are the same.
    const bool is_avx = need == "x86-64-v3" && std::ranges::count(needs, "avx") > 0;
    return is_avx || std::ranges::count(needs, need) > 0 ||
           (need.starts_with("x86-64") && level_rank({need}) >= level_rank(needs));
  });
  if (more.empty()) return false;
  notice(
      fmt::format("{} has instructions of {}, and is tagged with less. Unless it checks for them, "
                  "it will crash on some nodes: see `needs` in fallow.toml",
                  name, join(more, ", ")));
  return true;
}

image::Needs needs_of(const Project::Prebuilt& library) {
  const std::string name = quote(library.file.filename().string());
  const auto found = library.needs ? library.needs : needs_of_instructions(library.file);
  if (!found)
    fail(ErrorCode::bad_config,
         "what {} needs cannot be read from it here. Say so in fallow.toml: [variants.NAME], with "
         "`file` and `needs`",
         name);
  image::Needs needs = *found;
  if (library.needs) warn_if_it_may_need_more(library.file, name, needs);
  if (std::ranges::none_of(needs, image::is_cuda_need))
    std::ranges::copy(gpu_needs_of(library.file), std::back_inserter(needs));
  return needs;
}

std::tuple<bool, std::size_t, std::ptrdiff_t> rank_of(const image::Option& option) {
  return {std::ranges::none_of(option.needs, image::is_cuda_need), level_rank(option.needs),
          -std::ssize(option.needs)};
}

}  // namespace fallow::pack
