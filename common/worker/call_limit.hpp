#pragma once

#include "common/wire/page.hpp"
#include "common/worker/code.hpp"

namespace fallow::worker {

/// Has the worker make way for a fresh one after so many calls.
inline std::unique_ptr<Code> with_call_limit(std::unique_ptr<Code> code, std::uint64_t calls,
                                             wire::WorkerPage& page) {
  class Limited final : public Code {
   public:
    Limited(std::unique_ptr<Code> code, std::uint64_t calls, wire::WorkerPage& page)
        : code_(std::move(code)), left_(calls), page_(page) {}

    int run(std::size_t function, Invocation& call) override {
      if (--left_ == 0) page_.calls |= wire::WorkerPage::kSpent;
      return code_->run(function, call);
    }
    void await_output() override { code_->await_output(); }

   private:
    std::unique_ptr<Code> code_;
    std::uint64_t left_;
    wire::WorkerPage& page_;
  };
  return std::make_unique<Limited>(std::move(code), calls, page);
}

}  // namespace fallow::worker
