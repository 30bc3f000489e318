#include "common/node/sandbox_probe.hpp"

#include <unistd.h>

#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::node {
namespace {

std::string why_fails(std::vector<std::string> words, bool for_others) {
  if (for_others && geteuid() == 0)
    words.insert(words.begin(), {"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"});
  try {
    output_of({words, {"PATH=/usr/bin:/bin", "HOME=/"}}, 20s);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

std::string why_unusable(const std::string& sandbox, const std::string& program, bool for_others) {
  if (sandbox == "bubblewrap")
    return why_fails({program, "--ro-bind", "/", "/", "/bin/true"}, for_others);
  // For an OCI runtime the worker makes the namespaces itself.
  std::string why = why_fails({"unshare", "--map-root-user", "--mount", "/bin/true"}, for_others);
  // Apptainer is slow to start, but may have been allowed what other programs are not.
  if (why.empty() || sandbox != "apptainer") return why;
  return why_fails({program, "--silent", "exec", "--userns", "--contain", "/", "/bin/true"},
                   for_others);
}

}  // namespace fallow::node
