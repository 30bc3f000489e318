#pragma once

#include <fallow/function.h>

#include <string>

#include "common/wire/group_message.hpp"

namespace fallow::group {

/// What every rank does, unasked, once its function has returned.
inline constexpr int kReturn = 0;

/// `order.what` is a collective, or kReturn.
wire::CollectiveSignature signature_for(const fallow_order& order, std::uint64_t bytes);

/// "a broadcast of 8 bytes from rank 2".
std::string describe(const wire::CollectiveSignature& collective);

}  // namespace fallow::group
