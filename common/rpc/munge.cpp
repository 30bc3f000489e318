#include "common/rpc/munge.hpp"

#include <munge.h>

#include <cstdlib>

#include "common/base/fail.hpp"
#include "common/base/handle.hpp"

namespace fallow::rpc {
namespace {

/// Slurm sends its credentials in the clear, so one that was not made for us must not do.
constexpr std::string_view kPurpose = "fallow-v1";

using Context = Handle<munge_ctx, munge_ctx_destroy>;

Context make_context(const std::string& socket) {
  Context context(munge_ctx_create());
  if (!context) fail_errno("start MUNGE", ENOMEM);
  if (!socket.empty()) munge_ctx_set(context.get(), MUNGE_OPT_SOCKET, socket.c_str());
  return context;
}

std::string why(const Context& context, munge_err_t result) {
  const char* detail = munge_ctx_strerror(context.get());
  return detail != nullptr ? detail : munge_strerror(result);
}

}  // namespace

void require_munge() {}

std::string make_credential(const std::string& socket) {
  const Context context = make_context(socket);
  char* text = nullptr;
  const munge_err_t result = munge_encode(&text, context.get(), kPurpose.data(), kPurpose.size());
  const Handle<char, std::free> owner(text);
  if (result != EMUNGE_SUCCESS) {
    fail(ErrorCode::unauthenticated,
         "cannot get a MUNGE credential: {}. Start munged here, or set munge_socket",
         why(context, result));
  }
  return text;
}

MungeIdentity check_credential(const std::string& credential, const std::string& socket) {
  const Context context = make_context(socket);
  MungeIdentity who;
  void* payload = nullptr;
  int size = 0;
  const munge_err_t result =
      munge_decode(credential.c_str(), context.get(), &payload, &size, &who.uid, &who.gid);
  const Handle<void, std::free> owner(payload);
  // A replayed or expired credential still fills in the user.
  if (result != EMUNGE_SUCCESS) {
    fail(ErrorCode::unauthenticated,
         "MUNGE says: {}. Both machines need munged, with one key and clocks that agree",
         why(context, result));
  }
  if (std::string_view(static_cast<char*>(payload), static_cast<std::size_t>(size)) != kPurpose) {
    fail(ErrorCode::unauthenticated, "the MUNGE credential was not made for Fallow");
  }
  return who;
}

}  // namespace fallow::rpc
