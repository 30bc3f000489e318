#pragma once

#include <fallow/error.hpp>
#include <set>
#include <string>
#include <vector>

namespace fallow::doctor {

enum class Level {
  ok,
  note,     ///< It is not in use, or was not checked.
  warning,  ///< It works, and could work better or may soon stop.
  fault,
};

struct Finding {
  std::string check;
  Level level = Level::ok;
  std::string message;
  std::string remedy{};
  std::vector<std::string> nodes{};  ///< Those that it is true of. With none, it is about here.
};

/// An error's last sentence is its remedy. One that has only a cause gets `otherwise`.
Finding finding_of(std::string check, Level level, const std::string& error, std::string otherwise);

class Findings {
 public:
  /// One that differs from an earlier one only in its nodes joins it.
  void add(Finding finding);
  void ok(std::string check, std::string message) {
    add({std::move(check), Level::ok, std::move(message)});
  }
  /// Runs `step`. If it throws, that is a fault, and this returns false.
  bool attempt(const std::string& check, const std::string& remedy, const auto& step) {
    try {
      step();
      return true;
    } catch (const std::exception& failure) {
      add(finding_of(check, Level::fault, failure.what(), remedy));
      return false;
    }
  }

  [[nodiscard]] bool has_fault() const;
  [[nodiscard]] bool has_fault_in(const std::set<std::string>& checks) const;
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;

 private:
  std::vector<Finding> all_;
};

}  // namespace fallow::doctor
