#pragma once

#include "client/tools/cli/coprocess.hpp"
#include "common/net/address.hpp"

namespace fallow::cli {

/// An executor on another machine, for as long as this lasts. The machine needs only sshd, a shell
/// and tar: if it lacks this release of Fallow, it gets a copy, which goes when the executor does.
class SshHost : NonMovable {
 public:
  /// Starts to log in. `ssh` is the command, without the host; `errors` is its standard error.
  SshHost(std::vector<std::string> ssh, const std::string& host, int errors);

  /// What the node is called: the login, less any user. Throws if it can be no name.
  static std::string name_in(const std::string& login);

  /// Returns once an executor can start there. `bundle` is filled when it is first needed.
  void prepare(std::string& bundle);
  /// The address of ours that the host reaches, if that can be told.
  [[nodiscard]] std::optional<IpAddress> our_address() const;
  /// The key and the config go through ssh's input, where no other user can see them.
  void start(const std::string& key, const std::string& config);
  /// Throws if it has ended.
  void check();
  void hang_up() const { shell_.hang_up(); }

 private:
  std::vector<std::string> hear();
  [[noreturn]] void give_up();

  std::string host_;
  std::string name_;
  std::string seen_as_;
  Coprocess shell_;
};

}  // namespace fallow::cli
