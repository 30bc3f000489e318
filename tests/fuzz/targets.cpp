#include "tests/fuzz/targets.hpp"

#include "client/code/image_description.hpp"
#include "common/base/datetime.hpp"
#include "common/base/text.hpp"
#include "common/image/cuda.hpp"
#include "common/image/elf.hpp"
#include "common/rpc/authenticator.hpp"
#include "common/wasm/functions.hpp"
#include "common/wire/codec.hpp"
#include "common/wire/control.hpp"
#include "common/wire/page.hpp"
#include "common/wire/signaling.hpp"
#include "executor/allocator/node_allocator.hpp"
#include "executor/process/output.hpp"
#include "manager/scheduler/scheduler.hpp"
#include "manager/slurm/lending.hpp"
#include "manager/slurm/parse.hpp"

namespace fallow::fuzz {
namespace {

void control_messages(std::string_view input) {
  switch (take<std::uint8_t>(input) % 4) {
    case 0: wire::decode<wire::Order>(input); break;
    case 1: wire::decode<wire::Report>(input); break;
    case 2: wire::decode<wire::ClientSignal>(input); break;
    default: wire::decode<wire::WorkerSignal>(input);
  }
}

void libraries(std::string_view input) {
  image::exported_functions(input);
  image::needed_libraries(input);
  image::defined_versions(input);
  image::section_of(input, ".nv_fatbin");
}

/// What wasm2c is given must have the outline that the glue is made from.
void modules(std::string_view input) {
  const wasm::ModuleInfo module_info = wasm::ModuleInfo::of(input);
  const wasm::ModuleInfo again = wasm::ModuleInfo::of(module_info.anonymous(input));
  if (again.types != module_info.types || again.imports.size() != module_info.imports.size() ||
      again.has_start)
    std::abort();
  wasm::functions_of(module_info);
}

/// What a manager and an executor read of an image, and a client of a library's kernels.
void images(std::string_view input) {
  (void)image::CudaCode::in_fatbins(input).as_need();
  const std::string need(input);
  image::why_unmet({need}, {{"clang", "19"}, {"cuda.driver", "550.1"}, {"cuda.sm", "80"}});
  image::check_need(need);
  image::Description::parse(need);
}

/// What a worker's code can put before its executor: its page, and its output.
void from_a_worker(std::string_view input) {
  wire::WatchedPage watched;
  const Mapping page = Mapping::shared(watched.take_file().get(), 0, sizeof(wire::WorkerPage),
                                       Mapping::Access::write);
  input.remove_prefix(input.copy(reinterpret_cast<char*>(page.data()), page.size()));
  const Time now = Time() + 1000h;
  const auto work = watched.work(now - 1h, now);
  if (work.in_calls < 0s || work.polling < 0s || work.in_calls + work.polling > 1h) std::abort();
  if (watched.is_loading() && watched.was_refused_memory())
    watched.recall(work.calls, work.calls + 1);
  watched.forbid_calls_after(work.calls);

  executor::Output output;
  const std::string lines = output.add(input) + output.finish() + output.tail();
  if (printable(lines, "\n\t") != lines) std::abort();
}

void text(std::string_view input) {
  const char choice = take<char>(input);
  const std::string words(input);
  if (choice == 'b') parse_bytes(words);
  if (choice == 'd') parse_duration(words);
  if (choice == 'm') parse_moment(words, 1'800'000'000);
  if (choice == 'p') PortRange::parse(words);
  if (choice == 'v') rpc::check_protocol(words, words);
}

/// Users write part of what scontrol prints of their jobs.
void from_slurm(std::string_view input) {
  using namespace manager::slurm;
  Snapshot snapshot{.nodes = parse_nodes(input),
                    .partitions = parse_partitions(input),
                    .reservations = parse_reservations(input),
                    .jobs = parse_jobs(input, "seal@")};
  snapshot.nodes.try_emplace("n1", Node{.cores = 4, .memory = 4 * kGiB});
  cluster_state(snapshot, {}, 1'800'000'000, 1'800'000'005);
}

/// The numbers in requests, registrations and offers.
void numbers(std::string_view input) {
  using namespace manager;
  Scheduler scheduler({1h, {{6, 6 * kGiB}}}, GrantId{1});
  executor::NodeAllocator allocator(4, 4 * kGiB);
  const Time now = Time() + 1000h;
  const auto cores = [&] {
    std::vector<unsigned> list(take<std::uint8_t>(input) % 9U);
    for (unsigned& core : list) core = take<unsigned>(input);
    return list;
  };
  scheduler.on_register({"a", {0, 0, 1, 1}, 4 * kGiB}, now);
  for (std::uint64_t step = 1; step < 20 && !input.empty(); ++step) {
    const auto choice = take<std::uint8_t>(input);
    const LeaseName name{choice / 64U, "lease"};
    if (choice % 3 == 0) {
      scheduler.on_request(RequestId{step},
                           {name,
                            {take<unsigned>(input), take<Bytes>(input)},
                            take<unsigned>(input),
                            take<unsigned>(input),
                            from_milliseconds(take<std::uint64_t>(input)),
                            from_milliseconds(take<std::uint64_t>(input)),
                            (choice & 4) != 0},
                           now);
    } else if (choice % 3 == 1) {
      scheduler.on_register(
          {"b",
           cores(),
           take<Bytes>(input),
           {{GrantId{0}, name, take<unsigned>(input), cores(), take<Bytes>(input), now}}},
          now);
    } else {
      allocator.offer({step, "", 0, "", take<unsigned>(input), cores(), take<Bytes>(input)});
      allocator.admit(step);
    }
    for (const auto& [node, resources] : scheduler.inventory().nodes()) {
      if (resources.idle_cores() > resources.cores() ||
          resources.idle_memory() > resources.memory())
        std::abort();
    }
  }
}

}  // namespace

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> all{
      {"client", frames_to_client}, {"control", control_messages}, {"elf", libraries},
      {"images", images},           {"modules", modules},          {"numbers", numbers},
      {"page", from_a_worker},      {"slurm", from_slurm},         {"text", text},
      {"worker", frames_to_worker}};
  return all;
}

bool run(Target target, std::string_view input) {
  try {
    target(input);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace fallow::fuzz
