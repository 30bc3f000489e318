#include "common/worker/group/rank.hpp"

#include "common/base/text.hpp"
#include "common/worker/group/signature.hpp"

namespace fallow::group {
namespace {

std::uint64_t handle_of(const Request& request) {
  return std::uint64_t{request.generation} << 32 | (request.index + 1);
}

/// A message that nobody has received.
struct Leftover {
  int receiver = -1;
  Envelope envelope{};
};

void keep_first_leftover(const void* left, void* right, std::size_t /*one*/, void* /*context*/) {
  const auto& lower = *static_cast<const Leftover*>(left);
  if (lower.receiver >= 0) *static_cast<Leftover*>(right) = lower;
}

}  // namespace

Rank::Rank(const MessageEngine::Setting& setting, transport::PeerConnector* connector)
    : signaling_(setting.signaling),
      connector_(connector),
      engine_(setting),
      collectives_(engine_) {
  if (connector_ == nullptr) return;
  context_ = std::make_shared<transport::DialContext>();
  context_->channels = engine_.size();
  raise_file_limit();
}

Rank::~Rank() {
  if (connector_ != nullptr) connector_->forget_all();
}

// Operations.

Envelope Rank::envelope_of(const fallow_order& order, bool is_send) const {
  const auto is_wild = [&](int value) { return value == FALLOW_ANY && !is_send; };
  if ((order.peer < 0 || order.peer >= engine_.size()) && order.peer != FALLOW_NOBODY &&
      !is_wild(order.peer)) [[unlikely]]
    fail(ErrorCode::invalid_argument,
         "a {} names rank {}, and the ranks are 0 to {}. At an edge, give FALLOW_NOBODY, or in "
         "Python None",
         is_send ? "send" : "receive", order.peer, engine_.size() - 1);
  if (order.tag < 0 && !is_wild(order.tag)) [[unlikely]]
    fail(ErrorCode::invalid_argument, "a tag is {}, and must be 0 or more", order.tag);
  check_memory(is_send ? order.in : order.out, order.count, 1, "data");
  if (order.peer != FALLOW_NOBODY)
    engine_.check_apart(
        {static_cast<const std::byte*>(is_send ? order.in : order.out), order.count}, is_send);
  return {order.peer, order.tag};
}

void Rank::perform(fallow_order& order) {
  engine_.look();
  const auto in = [&] { return ByteView(static_cast<const std::byte*>(order.in), order.count); };
  const auto out = [&] { return ByteSpan(static_cast<std::byte*>(order.out), order.count); };
  switch (order.what) {
    case FALLOW_DETAIL_SEND: return engine_.send_and_wait(in(), envelope_of(order, true));
    case FALLOW_DETAIL_RECV: {
      Request& request = engine_.receive(out(), envelope_of(order, false));
      engine_.wait(request);
      return hand_over(request, order);
    }
    case FALLOW_DETAIL_ISEND:
      order.number = handle_of(engine_.send(in(), envelope_of(order, true)));
      return;
    case FALLOW_DETAIL_IRECV:
      order.number = handle_of(engine_.receive(out(), envelope_of(order, false)));
      return;
    case FALLOW_DETAIL_WAIT:
    case FALLOW_DETAIL_TEST: return await(order);
    default: return run_collective(collectives_, order);
  }
}

void Rank::await(fallow_order& order) {
  order.peer = FALLOW_NOBODY;
  if (order.number == 0) return;
  Request* request = engine_.find(static_cast<std::uint32_t>(order.number) - 1,
                                  static_cast<std::uint32_t>(order.number >> 32));
  if (request == nullptr)
    fail(ErrorCode::invalid_argument, "a request has ended already, or never began");
  if (order.what == FALLOW_DETAIL_WAIT) engine_.wait(*request);
  if (engine_.test(*request)) hand_over(*request, order);
}

void Rank::hand_over(Request& request, fallow_order& order) {
  order.peer = request.envelope.peer;
  order.tag = request.envelope.tag;
  order.count = request.size;
  order.number = 0;
  engine_.release(request);
}

/// It keeps a rank that has returned at hand, for the links and frames that others still need.
void Rank::finish() {
  engine_.look();
  if (const std::size_t count = engine_.requests_in_use(); count > 0)
    fail(ErrorCode::group_mismatch, "it returned with {} not waited for",
         counted(count, "request"));
  std::int64_t owed = engine_.messages_owed();
  run_collective(collectives_, {kReturn, 0, 0, FALLOW_INT64, &owed, &owed, 1, 0, FALLOW_SUM});
  if (owed != 0) explain_leftovers(owed);
  engine_.flush();
  collectives_.trim();
}

void Rank::explain_leftovers(std::int64_t count) {
  Leftover first;
  if (const auto found = engine_.find_unclaimed(); found && found->tag >= 0)
    first = {engine_.rank(), *found};
  run_collective(collectives_, {kReturn, 0, 0, FALLOW_RECORD(sizeof first), &first, &first, 1, 0,
                                fallow_user_op(keep_first_leftover, nullptr)});
  fail(ErrorCode::group_mismatch, "every rank has returned, with {} sent and never received. {}",
       counted(static_cast<std::uint64_t>(count), "message"),
       first.receiver < 0 ? "Check that each send has its receive, and each collective every rank"
                          : fmt::format("One is from rank {} to rank {}, with tag {}",
                                        first.envelope.peer, first.receiver, first.envelope.tag));
}

// Links.

void Rank::on(const wire::Await& order) {
  std::vector<Fd> fds;
  if (transport::find(order.match.transport).shares_memory) {
    fds.push_back(duplicate(signaling_->wake_fd()));
    fds.push_back(make_peer_channel_memory());
  }
  connector_->await(order.match, context_, std::move(fds));
}

void Rank::on(const wire::Dial& order) { connector_->dial(order, context_); }

void Rank::on(const wire::Forget& order) {
  connector_->forget(order.link_id);
  // Frames may have been sent on it.
  if (const auto found = ranks_by_link_.find(order.link_id); found != ranks_by_link_.end())
    fail(ErrorCode::node_lost, "the link to rank {} broke as it was made", found->second);
}

void Rank::on(transport::PeerConnector::Established made) {
  const auto other = static_cast<int>(made.match.other);
  ranks_by_link_[made.match.link_id] = made.match.other;
  auto* connection = std::get_if<transport::shm::UnixConnection>(&made.contact);
  if (connection == nullptr) {
    const auto check = [this] { engine_.wait_for_device(); };
    auto* over_tcp = std::get_if<std::unique_ptr<transport::tcp::Connection>>(&made.contact);
    return engine_.add_peer_channel(
        other, over_tcp != nullptr
                   ? network_peer_channel(std::move(*over_tcp), check)
                   : network_peer_channel(std::get<1>(std::move(made.contact)), check));
  }
  const bool has_listened = !made.given.empty();
  wire::require(connection->fds.size() == (has_listened ? 1 : 2), "the wrong descriptors");
  engine_.add_peer_channel(
      other, shared_peer_channel((has_listened ? made.given : connection->fds)[1], has_listened,
                                 EventFd(std::move(connection->fds[0])), connection->socket));
}

}  // namespace fallow::group
