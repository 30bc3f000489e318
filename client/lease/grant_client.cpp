#include "client/lease/grant_client.hpp"

#include "common/base/text.hpp"

namespace fallow::client {
namespace {

constexpr std::size_t kCodePiece = kMiB;

}  // namespace

GrantClient::GrantClient(const LeaseSpec& spec, const action::OpenGrant& grant,
                         ControlLoop& control, rpc::Client& rpc, Handlers handlers)
    : spec_(spec),
      node_(grant.node),
      first_number_(grant.first_number),
      control_(control),
      handlers_(std::move(handlers)),
      stream_(rpc.host(
          node_.address(), control.loop(),
          {[this](const v1::HostEvent& event) { on_event(event); }, std::move(handlers_.on_end)})) {
}

void GrantClient::close() {
  upload_ = {};
  stream_->close({});
}

void GrantClient::on_event(const v1::HostEvent& event) {
  try {
    if (event.has_output()) return print(event.output());
    if (event.has_send_code()) return send_code(0);
    if (event.has_want()) return send_piece(event.want());
  } catch (const std::exception& failure) {
    return handlers_.on_failure(as_error(failure));
  }
  handlers_.on_event(event);
}

/// A few pieces at a time, or a lease of many nodes would hold a copy for each.
void GrantClient::send_code(std::size_t offset) {
  const std::string& bytes = *spec_.code.bytes;
  for (; offset < bytes.size() && stream_->backlog() < 4; offset += kCodePiece) {
    v1::HostRequest request;
    request.set_code(bytes.substr(offset, kCodePiece));
    send(std::move(request));
  }
  if (offset < bytes.size()) upload_ = control_.loop().after(1ms, [=, this] { send_code(offset); });
}

void GrantClient::send_piece(v1::LayerPiece piece) {
  if (!spec_.code.image)
    fail(ErrorCode::protocol, "{} asked for a layer of a library", printable(node_.name()));
  piece.set_data(spec_.code.image->read_piece(piece.digest(), piece.offset()));
  v1::HostRequest request;
  *request.mutable_piece() = std::move(piece);
  send(std::move(request));
}

void GrantClient::print(const v1::HostEvent::Output& output) {
  const WorkerId worker = handlers_.worker_at(output.worker());
  if (worker == 0) return;
  const auto confirm = [weak = std::weak_ptr(stream_), index = output.worker(),
                        mark = output.mark()] {
    v1::HostRequest request;
    request.mutable_printed()->set_worker(index);
    request.mutable_printed()->set_number(mark);
    if (const auto stream = weak.lock()) stream->send(std::move(request));
  };
  control_.print([output, worker, confirm, mailbox = control_.loop().mailbox(), &spec = spec_,
                  printer = printer_,
                  label = fmt::format("[worker {} on {}] ", number_of(output.worker()),
                                      printable(node_.name()))] {
    if (output.bytes().empty()) {
      printer->print(label, output.lines(), output.progress());
    } else if (spec.on_stdout) {
      WorkerOutput::without_bars([&] { spec.on_stdout(worker, output.bytes()); });
    }
    mailbox->post(confirm);
  });
}

}  // namespace fallow::client
