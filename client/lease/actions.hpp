#pragma once

#include <fallow/lease.hpp>
#include <variant>

#include "client/call/worker_events.hpp"
#include "client/lease/worker_directory.hpp"
#include "common/base/handle.hpp"
#include "fallow/v1/executor.pb.h"
#include "fallow/v1/manager.pb.h"

/// What the lease's state machines ask their driver to do. It does so in order.
namespace fallow::client {

/// A lease counts its grants from 1.
using GrantNumber = std::uint32_t;

// A WorkerId holds its grant, its position there, and how many workers have had that position.
constexpr WorkerId first_worker_id(GrantNumber grant, std::uint32_t index) {
  return WorkerId{grant} << 40 | WorkerId{index} << 24;
}
constexpr WorkerId next_worker_id(WorkerId id) { return id >> 24 << 24 | ((id + 1) & 0xffffff); }
constexpr GrantNumber grant_of(WorkerId id) { return static_cast<GrantNumber>(id >> 40); }
constexpr std::uint32_t index_of(WorkerId id) { return id >> 24 & 0xffff; }

/// What depends on a worker that is paused, or that its node has asked for.
struct PausedWork {
  std::uint64_t oldest_call = 0;  ///< Its number; 0 if none is out.
  bool may_repeat = false;
  KeptState kept{};
  // Of the lease's other workers.
  bool is_any_running = false;
  bool is_any_idle = false;
  bool is_of_group = false;  ///< The oldest call.
};

namespace action {

// At the manager.

/// Replaces the open request, if there is one.
struct SendRequest {
  v1::LeaseRequest request;
};
struct CloseRequest {};
struct SendExtend {
  v1::ExtendRequest request;
};

// At an executor.

struct OpenGrant {
  GrantNumber grant;
  v1::NodeContact node;
  unsigned first_number;  ///< Of its workers, among the lease's.
};
struct SendToNode {
  GrantNumber grant;
  v1::HostRequest request;
};
/// Closes our side of the stream. The executor ends it once the workers are dead.
struct ReleaseGrant {
  GrantNumber grant;
};
struct DropGrant {
  GrantNumber grant;
};

// At a worker.

/// Replaces any earlier try.
struct Dial {
  WorkerId worker;
  std::string transport;
  std::string endpoint;
};
struct CancelDial {
  WorkerId worker;
};
/// The link that was dialled begins to take calls.
struct AddChannel {
  WorkerId worker;
  WorkerInfo info;
};
struct CloseChannel {
  WorkerId worker;
  CloseReason reason;
};
struct CheckTimeouts {};
/// It gets no new call, and the timeout of its call stands still.
struct PauseChannel {
  WorkerId worker;
  std::string why;
};
/// The timeout of its call stands still for so long.
struct ThrottleChannel {
  WorkerId worker;
  Duration time;
};
/// It has been moved or resumed.
struct PlaceChannel {
  WorkerId worker;
  std::vector<int> cpus;
  bool takes_calls;
};
/// While it is reserved it gets no new call, and goes on with those that it has.
struct ReserveChannel {
  WorkerId worker;
  bool is_reserved;
};
struct DropAwaitedObjects {
  WorkerId worker;
};
/// Asks for a PausedWork.
struct CheckPause {
  WorkerId worker;
};

// For the caller.

struct Ready {};
/// Fails the calls that have no worker; or with no error, stops doing so.
struct RefuseCalls {
  std::optional<Error> why{};
  bool keeps_repeatable = false;
};
struct AnswerExtend {
  std::uint64_t number;
  std::optional<Error> error;
};
/// The site will take the lease's memory back.
struct WarnOfReclaim {
  std::string why;
  Time when;
};
/// Of those with the same `topic`, only the first is printed.
struct Notice {
  std::string text;
  std::string topic{};
};
struct End {
  Error why;
};

}  // namespace action

using Action =
    std::variant<action::SendRequest, action::CloseRequest, action::SendExtend, action::OpenGrant,
                 action::SendToNode, action::ReleaseGrant, action::DropGrant, action::Dial,
                 action::CancelDial, action::AddChannel, action::CloseChannel,
                 action::CheckTimeouts, action::PauseChannel, action::ThrottleChannel,
                 action::PlaceChannel, action::ReserveChannel, action::CheckPause,
                 action::DropAwaitedObjects, action::Ready, action::RefuseCalls,
                 action::AnswerExtend, action::WarnOfReclaim, action::Notice, action::End>;
using Actions = std::vector<Action>;

/// Returns the request, for the caller to fill in before it adds another action.
inline v1::HostRequest& send_to_node(GrantNumber grant, Actions& out) {
  return std::get<action::SendToNode>(out.emplace_back(action::SendToNode{grant, {}})).request;
}

}  // namespace fallow::client
