#include "common/base/config.hpp"

#include <fcntl.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>

#include "common/base/fd.hpp"
#include "common/base/locations.hpp"
#include "common/base/text.hpp"

namespace fallow {

namespace {

/// Each costs another reading of the file.
constexpr int kMostQuoted = 256;

/// `line` with quotes around a value that people type without them: 4G, 90s, n[01-16], [ann, bob].
std::optional<std::string> with_quotes(const std::string& line) {
  const std::size_t equals = line.find('=');
  if (equals == std::string::npos || line.find_first_of("#[") < equals) return {};
  std::string_view value = std::string_view(line).substr(equals + 1);
  value = trim(value.substr(0, std::min(value.find(" #"), value.find("\t#"))));
  if (value.starts_with('[') && value.ends_with(']')) value = value.substr(1, value.size() - 2);
  // Quotes that are unmatched or curly leave it in doubt where the value ends.
  if (value.empty() || value.starts_with('[') || value.starts_with('{') ||
      value.find_first_of("\"'#=`") != std::string_view::npos ||
      value.find("\xE2\x80") != std::string_view::npos)
    return {};
  return fmt::format("{}= {}", line.substr(0, equals), toml_string(value));
}

[[noreturn]] void refuse_line(const std::string& path, const toml::parse_error& error,
                              const std::string& line) {
  const char* hint = "";
  if (error.description().find("utf-8") != std::string_view::npos) {
    hint = ". Save the file as UTF-8";
  } else if (line.find('=') != std::string::npos && line.find('"') == std::string::npos) {
    hint = ". Put the value in plain quotes, as in name = \"n01\"";
  }
  fail(ErrorCode::bad_config, "{}:{}: {}, in {}{}", printable(path), error.source().begin.line,
       printable(error.description()), quote(trim(line)), hint);
}

toml::table parse_as_typed(std::string_view text, const std::string& path) {
  std::vector<std::string> lines = split(text, '\n');
  for (int quoted = 0;; ++quoted) {
    try {
      return toml::parse(join(lines, "\n"));
    } catch (const toml::parse_error& error) {
      const std::size_t index = error.source().begin.line - std::size_t{1};
      if (index >= lines.size()) refuse_line(path, error, "");
      const auto better = quoted < kMostQuoted ? with_quotes(lines[index]) : std::nullopt;
      if (!better) refuse_line(path, error, lines[index]);
      lines[index] = *better;
    }
  }
}

}  // namespace

/// Flattens TOML's tables into dotted keys.
class ConfigLoader {
 public:
  static void add(Config& config, const toml::table& table, const std::string& prefix) {
    for (const auto& [name, node] : table) {
      const std::string key = prefix + std::string(name.str());
      if (const auto* inner = node.as_table()) {
        add(config, *inner, key + ".");
      } else {
        config.entries_[key] = {convert(node), node.source().begin.line};
      }
    }
  }

 private:
  static Config::Value convert(const toml::node& node) {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* number = node.as_integer()) return number->get();
    if (const auto* flag = node.as_boolean()) return flag->get();
    // TOML reads an unquoted 12:00:00 as a time of day; here it can only be a duration.
    if (const auto* time = node.as_time()) {
      return fmt::format("{}:{}:{}", time->get().hour, time->get().minute, time->get().second);
    }
    const auto* array = node.as_array();
    if (array == nullptr) return {};
    std::vector<std::string> texts;
    for (const toml::node& element : *array) {
      if (const auto* number = element.as_integer()) {
        texts.push_back(std::to_string(number->get()));
      } else if (const auto* text = element.as_string()) {
        texts.push_back(text->get());
      } else {
        return {};
      }
    }
    return texts;
  }
};

Config Config::load(const std::string& path) {
  std::string text;
  try {
    const Fd file(check_system(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open it"));
    text = read_all(file.get(), kMiB, "it");
  } catch (const Error& error) {
    fail(ErrorCode::bad_config, "config file {}: {}", quote(path), error.what());
  }
  return parse(text, path);
}

Config Config::parse(std::string_view text, const std::string& path) {
  Config config;
  config.path_ = path;
  if (text.find('\0') != std::string_view::npos) {
    fail(ErrorCode::bad_config, "{}: this is UTF-16 or binary. Save the file as UTF-8",
         printable(path));
  }
  ConfigLoader::add(config, parse_as_typed(text, path), "");
  int version = kVersion;
  config.read("version", version, 1, 1'000'000);
  if (version > kVersion) {
    config.refuse("version",
                  fmt::format("this release reads version {}. Upgrade Fallow", kVersion));
  }
  return config;
}

const Config::Value* Config::find(const std::string& key) {
  known_.push_back(key);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second.value;
}

std::optional<std::string> Config::find_scalar(const std::string& key, std::string_view expected) {
  const Value* value = find(key);
  if (value == nullptr) return {};
  if (const auto* text = std::get_if<std::string>(value)) return std::string(trim(*text));
  if (const auto* number = std::get_if<std::int64_t>(value)) return std::to_string(*number);
  if (const auto* flag = std::get_if<bool>(value)) return *flag ? "true" : "false";
  refuse(key, fmt::format("expected {}", expected));
}

void Config::read(const std::string& key, std::string& value) {
  value = find_scalar(key, "text in quotes").value_or(value);
}

void Config::read(const std::string& key, bool& value) {
  const auto text = find_scalar(key, "true or false");
  if (!text) return;
  value = lower(*text) == "true";
  if (!value && lower(*text) != "false") refuse(key, "expected true or false, not " + quote(*text));
}

void Config::read(const std::string& key, int& value, int least, int most) {
  if (const auto text = find_scalar(key, "a whole number")) {
    check(key, [&] { value = parse_number(*text, least, most); });
  }
}

void Config::read(const std::string& key, Duration& value, Duration least) {
  const auto text = find_scalar(key, "a duration such as \"90s\"");
  if (!text) return;
  check(key, [&] { value = parse_duration(*text); });
  if (value < least) refuse(key, "must be at least " + format_duration(least));
}

void Config::read(const std::string& key, std::vector<std::string>& values) {
  const Value* value = find(key);
  if (value == nullptr) return;
  if (const auto* list = std::get_if<std::vector<std::string>>(value)) {
    values = *list;
  } else if (const auto* text = std::get_if<std::string>(value)) {
    values = split(*text, ',');
  } else if (const auto* number = std::get_if<std::int64_t>(value)) {
    values = {std::to_string(*number)};
  } else {
    refuse(key, R"(expected a list of texts, such as ["a", "b"])");
  }
  for (std::string& item : values) item = std::string(trim(item));
}

std::string Config::read_choice(const std::string& key, const std::vector<std::string>& choices) {
  std::string choice = lower(find_scalar(key, "text in quotes").value_or(choices.front()));
  if (std::ranges::count(choices, choice) == 0) {
    refuse(key, fmt::format("there is no {}. Choose from: {}", quote(choice), join(choices, ", ")));
  }
  return choice;
}

std::set<std::string> Config::tables_in(const std::string& table) const {
  std::set<std::string> names;
  const std::size_t start = table.size() + 1;
  for (const auto& [key, entry] : entries_) {
    // Up to the last dot, since a name may have dots of its own.
    const std::size_t end = key.rfind('.');
    if (key.starts_with(table + ".") && end > start) names.insert(key.substr(start, end - start));
  }
  return names;
}

void Config::read_bytes(const std::string& key, Bytes& value) {
  if (const auto text = find_scalar(key, "a size such as \"4G\"")) {
    check(key, [&] { value = parse_bytes(*text); });
  }
}

void Config::read_path(const std::string& key, std::string& path) {
  if (const auto text = find_scalar(key, "a path in quotes")) {
    if (text->empty()) refuse(key, "the path is empty");
    path = std::filesystem::path(path_).parent_path() / expand_home(*text);
  }
}

std::vector<std::string> Config::keys_unlike(const Config& other) const {
  std::set<std::string> keys;
  for (const auto& [one, another] : {std::pair(this, &other), std::pair(&other, this)}) {
    for (const auto& [key, entry] : one->entries_) {
      const auto twin = another->entries_.find(key);
      if (twin == another->entries_.end() || twin->second.value != entry.value) keys.insert(key);
    }
  }
  return {keys.begin(), keys.end()};
}

void Config::finish() const {
  for (const auto& [key, entry] : entries_) {
    if (std::ranges::find(known_, key) != known_.end()) continue;
    auto guess = nearest(key, known_);
    // A right name under the wrong table heading is as common as a misspelling.
    const auto leaf = [](const std::string& name) { return name.substr(name.rfind('.') + 1); };
    for (const std::string& known : known_) {
      if (!guess && leaf(known) == leaf(key)) guess = known;
    }
    if (guess && *guess != key && *guess == leaf(key))
      refuse(key, "no such key in that table. Move it above the file's first [table]");
    refuse(key, guess ? fmt::format("no such key. Did you mean '{}'?", *guess)
                      : "no such key. The keys are: " + join(known_, ", "));
  }
}

void Config::refuse(const std::string& key, std::string_view problem) const {
  auto found = entries_.lower_bound(key);  // A table goes by its first key.
  if (found != entries_.end() && found->first != key && !found->first.starts_with(key + "."))
    found = entries_.end();
  if (found == entries_.end()) fail(ErrorCode::bad_config, "the default for {}: {}", key, problem);
  fail(ErrorCode::bad_config, "{}:{}: {}: {}", printable(path_), found->second.line, printable(key),
       problem);
}

std::string toml_string(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    const bool plain = code >= 0x20 && code != 0x7f && letter != '"' && letter != '\\';
    result += plain ? std::string(1, letter) : fmt::format("\\u{:04x}", code);
  }
  return result + "\"";
}

}  // namespace fallow
