#include "client/lease/member.hpp"

#include "common/base/text.hpp"

namespace fallow::client {

CloseReason judge(const Member& member, const v1::HostEvent::Exited& exited) {
  using Exited = v1::HostEvent::Exited;
  CloseReason verdict{ErrorCode::worker_crashed, "the worker " + printable(exited.how()),
                      exited.calls_started()};
  if (exited.cause() == Exited::OUT_OF_MEMORY) verdict.code = ErrorCode::out_of_memory;
  if (exited.cause() == Exited::OUT_OF_SCRATCH) verdict.code = ErrorCode::limit_exceeded;
  if (exited.cause() == Exited::SPENT) verdict.code = ErrorCode::reclaimed;
  if (exited.cause() == Exited::STALLED) {
    verdict.code = ErrorCode::node_lost;
    verdict.cause = fmt::format("its worker was stopped, or its {} channel carried nothing",
                                member.info.transport);
  }
  if (exited.cause() == Exited::STOPPED && member.request) {
    verdict.code = member.request->why.code();
    verdict.cause = member.request->why.what();
    // A worker that somebody else kills breaks its channel, and our stop cannot be told from
    // theirs.
    if (verdict.code == ErrorCode::node_lost) {
      verdict = {ErrorCode::worker_crashed,
                 fmt::format("its channel broke ({}), and the worker {}", verdict.cause,
                             printable(exited.how())),
                 exited.calls_started()};
    }
  }
  verdict.last_unrepeatable = exited.last_unrepeatable();
  if (!exited.last_output().empty()) {
    verdict.cause += ". The worker's last output:\n" + printable(exited.last_output(), "\n\t");
  }
  return verdict;
}

}  // namespace fallow::client
