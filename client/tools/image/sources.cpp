#include "client/tools/image/sources.hpp"

#include <algorithm>
#include <array>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

namespace fs = std::filesystem;

void collect(const fs::path& root, const fs::path& relative, bool takes_all,
             std::set<fs::path> above, std::vector<fs::path>& files) {
  if (!above.insert(fs::canonical(root / relative)).second) return;  // A link to a folder above.
  for (const auto& entry : fs::directory_iterator(root / relative)) {
    const fs::path name = entry.path().filename();
    std::error_code ignored;
    const bool is_aside = name.string().starts_with('.') ||
                          fs::exists(entry.path() / "CMakeCache.txt", ignored) ||
                          fs::exists(entry.path() / "oci-layout", ignored);
    if (is_aside && !takes_all) continue;
    if (entry.is_regular_file(ignored)) files.push_back(relative / name);
    if (entry.is_directory(ignored)) collect(root, relative / name, takes_all, above, files);
  }
}

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

/// How long the comment or literal is that `text` starts with; 0 if there is none.
std::size_t length_of_aside(std::string_view text) {
  if (text.starts_with("//")) return std::min(text.find('\n'), text.size());
  if (text.starts_with("/*")) return std::min(text.find("*/", 2), text.size()) + 2;
  if (!text.starts_with('"') && !text.starts_with('\'')) return 0;
  std::size_t end = 1;
  while (end < text.size() && text[end] != text.front() && text[end] != '\n')
    end += text[end] == '\\' ? 2U : 1U;
  return end + 1;
}

/// Words and signs, without comments, literals and the definitions of macros.
std::vector<std::string_view> tokens_of(std::string_view text) {
  std::vector<std::string_view> tokens;
  for (bool is_in_macro = false; !text.empty();) {
    std::size_t length = length_of_aside(text);
    if (text.starts_with("\\\n") || text.starts_with("\\\r\n")) length = text.find('\n') + 1;
    if (length == 0) {
      length = std::max<std::size_t>(
          static_cast<std::size_t>(std::ranges::find_if_not(text, is_word_letter) - text.begin()),
          1);
      const std::string_view token = text.substr(0, length);
      is_in_macro = token != "\n" &&
                    (is_in_macro || (token == "define" && !tokens.empty() && tokens.back() == "#"));
      if (!is_in_macro && !trim(token).empty()) tokens.push_back(token);
    }
    text.remove_prefix(std::min(length, text.size()));
  }
  return tokens;
}

}  // namespace

std::vector<fs::path> files_in(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored))
    fail(ErrorCode::invalid_argument, "{} is not a folder. Give the one that has the code",
         quote(folder.string()));
  std::vector<fs::path> files;
  collect(folder, "", false, {}, files);
  std::ranges::sort(files);
  return files;
}

std::vector<fs::path> all_files_at(const fs::path& folder, const fs::path& path) {
  std::error_code ignored;
  if (fs::is_regular_file(folder / path, ignored)) return {path};
  std::vector<fs::path> files;
  if (fs::is_directory(folder / path, ignored)) collect(folder, path, true, {}, files);
  return files;
}

bool is_c_source(const fs::path& file) { return file.extension() == ".c"; }

bool is_cxx_source(const fs::path& file) {
  return std::ranges::count(std::array{".cc", ".cpp", ".cxx", ".c++", ".C"},
                            file.extension().string()) > 0;
}

SourceFacts SourceFacts::of(std::string_view text) {
  SourceFacts facts;
  const std::vector<std::string_view> tokens = tokens_of(text);
  for (std::size_t i = 0; i + 2 < tokens.size(); ++i) {
    if (tokens[i] == "FALLOW_FUNCTION" && tokens[i + 1] == "(")
      facts.functions.emplace(tokens[i + 2]);
    if (tokens[i] == "int" && tokens[i + 1] == "main" && tokens[i + 2] == "(")
      facts.has_main = true;
    if (tokens[i] == "pragma" && tokens[i + 1] == "omp") facts.uses_openmp = true;
    if (tokens[i].starts_with("omp_get_") || tokens[i].starts_with("omp_set_"))
      facts.uses_openmp = facts.needs_openmp = true;
  }
  if (std::ranges::count(tokens, "_OPENMP") > 0) facts.needs_openmp = false;
  return facts;
}

}  // namespace fallow::pack
