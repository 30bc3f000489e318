#include "executor/cache/layer_fetcher.hpp"

#include <unistd.h>

#include "common/base/digest.hpp"
#include "common/wire/codec.hpp"

namespace fallow::executor {

LayerFetcher::LayerFetcher(PacketSocket worker, EventLoop& loop, Handlers handlers)
    : worker_(std::move(worker)), loop_(loop), handlers_(std::move(handlers)) {
  listen();
}

void LayerFetcher::listen() {
  watch_ = loop_.watch(worker_.fd(), [this] { hear(); });
}

void LayerFetcher::hear() {
  std::optional<wire::LayerRequest> request;
  try {
    if (const auto packet = worker_.try_receive())
      request = wire::decode<wire::LayerRequest>(packet->data);
    if (!request && !worker_.closed()) return;
  } catch (const Error&) {
    request.reset();
  }
  const auto* want = request ? std::get_if<wire::WantPiece>(&*request) : nullptr;
  // Whatever the worker sends, it is heard again only after an answer or a pause.
  watch_ = {};
  if (want != nullptr && is_sha256(want->digest)) {
    is_wanted_ = true;
    handlers_.on_want(*want);
  } else if (request) {
    watch_ = loop_.after(20ms, [this] { listen(); });
    handlers_.on_busy();
  } else {
    piece_file_.reset();
    handlers_.on_done();
  }
}

void LayerFetcher::hand_over(std::string_view piece) {
  if (!std::exchange(is_wanted_, false) || piece.size() > wire::kLayerPiece)
    fail(ErrorCode::protocol, "the client sent part of a layer that was not asked for");
  if (!piece_file_) piece_file_ = make_memfd("fallow-layer");
  if (pwrite(piece_file_.get(), piece.data(), piece.size(), 0) != std::ssize(piece))
    fail_errno("pass on part of a layer");
  (void)worker_.try_send(wire::encode(Bytes{piece.size()}), std::array{piece_file_.get()});
  listen();
}

}  // namespace fallow::executor
