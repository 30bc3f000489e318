#include "common/worker/group/signature.hpp"

#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::group {
namespace {

constexpr unsigned kRootShift = 20;
constexpr int kOfObjects = 0x80;
static_assert(limits::kRanks <= 1 << (32 - kRootShift));

}  // namespace

wire::CollectiveSignature signature_for(const fallow_order& order, std::uint64_t bytes) {
  // A record's size shows only in part, and in the bytes.
  const int type = order.type > FALLOW_DOUBLE ? 128 + order.type % 128 : order.type;
  // Python's ranks first agree on a size, with an allreduce whose tag is the collective to come.
  const int what = order.tag != 0 ? (order.tag & 0x7f) | kOfObjects : order.what;
  return {static_cast<std::uint32_t>(what | order.op.code << 8 | type << 12) |
              static_cast<std::uint32_t>(order.peer) << kRootShift,
          bytes};
}

std::string describe(const wire::CollectiveSignature& collective) {
  constexpr std::array kOperators{"user-defined", "sum", "product", "min",
                                  "max",          "and", "or",      "xor"};
  constexpr std::array kTypes{"records", "int8",  "uint8",  "int16", "uint16", "int32",
                              "uint32",  "int64", "uint64", "float", "double"};
  const std::string bytes =
      (collective.signature & kOfObjects) != 0 ? "objects" : counted(collective.bytes, "byte");
  const unsigned root = collective.signature >> kRootShift;
  const unsigned type = collective.signature >> 12 & 0xff;
  const std::string values =
      fmt::format("{} ({} of {})", bytes, kOperators[collective.signature >> 8 & 7],
                  kTypes[type < kTypes.size() ? type : 0]);
  switch (collective.signature & 0x7f) {
    case FALLOW_DETAIL_BARRIER: return "a barrier";
    case FALLOW_DETAIL_BROADCAST: return fmt::format("a broadcast of {} from rank {}", bytes, root);
    case FALLOW_DETAIL_SCATTER: return fmt::format("a scatter of {} from rank {}", bytes, root);
    case FALLOW_DETAIL_GATHER: return fmt::format("a gather of {} to rank {}", bytes, root);
    case FALLOW_DETAIL_ALLGATHER: return "an allgather of " + bytes;
    case FALLOW_DETAIL_ALLTOALL: return "an all-to-all of " + bytes;
    case FALLOW_DETAIL_REDUCE: return fmt::format("a reduce of {} to rank {}", values, root);
    case FALLOW_DETAIL_ALLREDUCE: return "an allreduce of " + values;
    case FALLOW_DETAIL_SCAN: return "a scan of " + values;
    default: return "the return from its function";
  }
}

}  // namespace fallow::group
