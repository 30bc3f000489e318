#include "client/tools/image/units.hpp"

#include <nlohmann/json.hpp>

#include "client/tools/image/script.hpp"
#include "client/tools/image/sources.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

json all_of(const json& object, const char* key) { return object.value(key, json::array()); }

/// What CMake's file API says of a build.
class CodeModel {
 public:
  explicit CodeModel(const fs::path& build) : build_(build) {
    const fs::path replies = build / ".cmake/api/v1/reply";
    for (const auto& entry : fs::directory_iterator(replies)) {
      if (!entry.path().filename().string().starts_with("codemodel-v2")) continue;
      const json model = json::parse(read_file(entry.path()));
      source_ = model.at("paths").at("source").get<std::string>();
      for (const json& target : model.at("configurations").at(0).at("targets"))
        targets_[target.at("id")] =
            json::parse(read_file(replies / target.at("jsonFile").get<std::string>()));
    }
  }

  Units units_of(const fs::path& library) {
    for (const auto& [id, target] : targets_) {
      for (const json& artifact : all_of(target, "artifacts")) {
        std::error_code ignored;
        if (fs::equivalent(build_ / artifact.at("path").get<std::string>(), library, ignored))
          add_target(id, false);
      }
    }
    return units_;
  }

 private:
  void add_target(const std::string& id, bool is_archived) {
    const json& target = targets_.at(id);
    const std::string type = target.at("type");
    // A program that is run during the build is no part of the result.
    if (!type.ends_with("_LIBRARY") || !seen_.insert(id).second) return;
    if (type == "SHARED_LIBRARY") units_.own_libraries.insert(target.value("nameOnDisk", ""));
    for (const json& group : all_of(target, "compileGroups")) add_group(target, group, is_archived);
    for (const json& fragment : all_of(target.value("link", json::object()), "commandFragments")) {
      const fs::path path = join(split(fragment.at("fragment").get<std::string>(), '"'), "");
      if (path.extension() == ".a" && path.is_absolute() &&
          !path.string().starts_with(build_.string()))
        units_.foreign_archives.push_back(path);
    }
    for (const json& dependency : all_of(target, "dependencies")) {
      const std::string other = dependency.at("id");
      const std::string its_type = targets_.at(other).at("type");
      // What nothing refers to may still register itself.
      const bool takes_all = target.dump().find("whole-archive") != std::string::npos;
      add_target(other, its_type == "STATIC_LIBRARY" ? !takes_all
                                                     : its_type == "OBJECT_LIBRARY" && is_archived);
    }
  }

  void add_group(const json& target, const json& group, bool is_archived) {
    const std::string language = group.at("language");
    if (language != "C" && language != "CXX")
      fail(ErrorCode::bad_code,
           "the target {} has {} sources, and an IR image holds only C and C++. Use --kind source",
           quote(target.value("name", "")), language);
    std::string flags;
    for (const json& define : all_of(group, "defines"))
      flags += " " + shell_word("-D" + define.at("define").get<std::string>());
    for (const json& include : all_of(group, "includes"))
      flags += (include.value("isSystem", false) ? " -isystem " : " -I ") +
               shell_word(include.at("path"));
    for (const json& fragment : all_of(group, "compileCommandFragments"))
      flags += " " + fragment.at("fragment").get<std::string>();
    for (const std::size_t index : group.at("sourceIndexes"))
      units_.units.push_back(
          {source_ / target.at("sources").at(index).at("path").get<std::string>(),
           language == "CXX", flags, is_archived});
  }

  fs::path build_;
  fs::path source_;
  std::map<std::string, json> targets_;
  std::set<std::string> seen_;
  Units units_;
};

}  // namespace

Units Units::of(const Project& project, const fs::path& work,
                const std::vector<std::string>& arguments) {
  if (project.cmake_folder)
    return CodeModel(work / "build").units_of(std::string(trim(read_file(work / "library"))));
  std::string flags;
  for (const std::string& argument : arguments) {
    if (!argument.starts_with("flag:")) continue;
    for (const std::string& word : split(argument.substr(argument.find(':') + 1), ' '))
      flags += word.empty() ? "" : " " + shell_word(word);
  }
  Units result;
  for (const fs::path& source : project.sources)
    result.units.push_back({"src" / source, is_cxx_source(source), plain_flags(source) + flags});
  return result;
}

}  // namespace fallow::pack
