#include "client/lease/start_request.hpp"

namespace fallow::client {
namespace {

void describe_image(v1::ImageOrder& order, const LeaseSpec& spec, const image::Variant& variant,
                    const image::Features& features) {
  const ImageCode& code = *spec.code.image;
  for (const image::Layer& layer : code.image().layers) {
    v1::ImageOrder::Layer& added = *order.add_layers();
    added.set_digest(layer.digest);
    added.set_size(layer.size);
  }
  order.set_has_own_layer(code.has_own_layer());
  for (const image::Option& option : image::options_of(spec.sandbox.points, variant)) {
    for (const std::string& need : option.needs) order.add_needs(printable(need));
  }
  for (const std::string& argument : code.description().build_arguments(variant, features))
    order.add_build_arguments(argument);
  if (order.build_arguments().empty()) order.set_variant(printable(image::folder_of(variant)));
  order.set_builds_in_base(code.description().builds_in_base);
  Environment environment = code.image().environment;
  std::erase_if(environment,
                [](const std::string& entry) { return entry.find('=') == std::string::npos; });
  for (const std::string& entry : spec.options.environment) {
    // The image's win over the caller's, but not over those that the lease names.
    if (!value_of(environment, variable_name(entry)).empty() ||
        entry.starts_with("LD_LIBRARY_PATH="))
      set_variable(environment, entry);
  }
  for (const std::string& entry : environment) order.add_environment(entry);
}

}  // namespace

v1::HostRequest::Start start_request(const LeaseSpec& spec, const image::Variant& variant,
                                     const image::Features& features) {
  v1::HostRequest::Start start;
  start.set_code_digest(spec.digest);
  start.set_code_size(spec.code.bytes->size());
  start.set_code_path(spec.code.path);
  start.set_abi(spec.options.abi == Abi::rfaas ? v1::ABI_RFAAS : v1::ABI_FALLOW);
  if (spec.code.is_program) start.set_abi(v1::ABI_PROGRAM);
  if (spec.code.image && spec.code.image->description().is_wasm()) start.set_abi(v1::ABI_WASM);
  if (spec.layout) {
    start.set_abi(v1::ABI_STORE);
    start.set_stored(spec.layout->part_size);
  }
  start.set_is_shared(spec.options.shared);
  for (const std::string& name : spec.code.functions) start.add_functions(name);
  start.set_init(spec.options.init);
  for (const std::string& entry : spec.inheritance.environment) start.add_environment(entry);
  start.set_directory(spec.inheritance.directory);
  start.set_umask(spec.inheritance.umask);
  for (const auto& [resource, soft] : spec.inheritance.limits)
    (*start.mutable_limits())[resource] = soft;
  start.set_names_memory(spec.options.memory != 0);
  start.set_takes_stdout(spec.on_stdout != nullptr);
  start.set_hot_for_ns(static_cast<std::uint64_t>(spec.hot_for.count()));
  start.set_secret(spec.secret);
  start.set_calls_per_worker(spec.calls_per_worker);
  start.set_wrapper(spec.options.wrapper);
  // A guest cannot have a paused worker replaced, and so would wait for as long as the job runs.
  const Duration longest_pause =
      spec.options.longest_pause.value_or(spec.options.shared ? 0s : kForever);
  start.set_longest_pause_ns(static_cast<std::uint64_t>(longest_pause.count()));
  start.set_waits_for_debugger(spec.options.wait_for_debugger);
  v1::SandboxOrder& sandbox = *start.mutable_sandbox();
  sandbox.set_name(spec.sandbox.name);
  sandbox.set_container(spec.sandbox.container);
  for (const wire::Mount& mount : spec.sandbox.mounts) {
    v1::SandboxOrder::Mount& added = *sandbox.add_mounts();
    added.set_source(mount.source);
    added.set_target(mount.target);
    added.set_read_only(mount.read_only);
  }
  if (spec.code.image) describe_image(*start.mutable_image(), spec, variant, features);
  return start;
}

}  // namespace fallow::client
