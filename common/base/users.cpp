#include "common/base/users.hpp"

#include <pwd.h>

#include <vector>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow {
namespace {

template <class Key, class LookUp>
std::optional<Account> find_by(Key key, LookUp look_up) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> space(65536);
  look_up(key, &entry, space.data(), space.size(), &found);
  if (found == nullptr) return {};
  return Account{entry.pw_uid, entry.pw_name, entry.pw_dir};
}

}  // namespace

std::optional<Account> find_account(UserId uid) { return find_by(uid, getpwuid_r); }

std::string user_name(UserId uid) {
  const auto account = find_account(uid);
  return account ? account->name : std::to_string(uid);
}

UserId parse_user(const std::string& text) {
  if (const auto account = find_by(text.c_str(), getpwnam_r)) return account->uid;
  if (const auto uid = to_number<UserId>(text)) return *uid;
  fail(ErrorCode::invalid_argument, "there is no user {}. Give a name or a uid", quote(text));
}

}  // namespace fallow
