#include "client/lease/start_order.hpp"

namespace fallow::client {
namespace {

void describe_image(v1::ImageOrder& order, const Plan& plan, const image::Variant& variant,
                    const image::Features& features) {
  const ImageCode& code = *plan.code.image;
  for (const image::Layer& layer : code.image().layers) {
    v1::ImageOrder::Layer& added = *order.add_layers();
    added.set_digest(layer.digest);
    added.set_size(layer.size);
  }
  order.set_has_own_layer(code.has_own_layer());
  for (const image::Option& option : image::options_of(plan.sandbox.points, variant)) {
    for (const std::string& need : option.needs) order.add_needs(printable(need));
  }
  for (const std::string& argument : code.description().build_arguments(variant, features))
    order.add_build_arguments(argument);
  if (order.build_arguments().empty()) order.set_variant(printable(image::folder_of(variant)));
  order.set_builds_in_base(code.description().builds_in_base);
  Environment environment = code.image().environment;
  std::erase_if(environment,
                [](const std::string& entry) { return entry.find('=') == std::string::npos; });
  for (const std::string& entry : plan.options.environment) {
    // The image's win over the caller's, but not over those that the lease names.
    if (!value_of(environment, variable_name(entry)).empty() ||
        entry.starts_with("LD_LIBRARY_PATH="))
      set_variable(environment, entry);
  }
  for (const std::string& entry : environment) order.add_environment(entry);
}

}  // namespace

v1::HostRequest::Start start_order(const Plan& plan, const image::Variant& variant,
                                   const image::Features& features) {
  v1::HostRequest::Start start;
  start.set_code_digest(plan.digest);
  start.set_code_size(plan.code.bytes->size());
  start.set_code_path(plan.code.path);
  start.set_abi(plan.options.abi == Abi::rfaas ? v1::ABI_RFAAS : v1::ABI_FALLOW);
  if (plan.code.is_program) start.set_abi(v1::ABI_PROGRAM);
  if (plan.code.image && plan.code.image->description().is_wasm()) start.set_abi(v1::ABI_WASM);
  if (plan.layout) {
    start.set_abi(v1::ABI_STORE);
    start.set_stored(plan.layout->part_size);
  }
  start.set_is_shared(plan.options.shared);
  for (const std::string& name : plan.code.functions) start.add_functions(name);
  start.set_init(plan.options.init);
  for (const std::string& entry : plan.inheritance.environment) start.add_environment(entry);
  start.set_directory(plan.inheritance.directory);
  start.set_umask(plan.inheritance.umask);
  for (const auto& [resource, soft] : plan.inheritance.limits)
    (*start.mutable_limits())[resource] = soft;
  start.set_names_memory(plan.options.memory != 0);
  start.set_takes_stdout(plan.on_stdout != nullptr);
  start.set_hot_for_ns(static_cast<std::uint64_t>(plan.hot_for.count()));
  start.set_secret(plan.secret);
  start.set_calls_per_worker(plan.calls_per_worker);
  start.set_protocol(wire::kVersion);
  v1::SandboxOrder& sandbox = *start.mutable_sandbox();
  sandbox.set_name(plan.sandbox.name);
  sandbox.set_container(plan.sandbox.container);
  for (const wire::Mount& mount : plan.sandbox.mounts) {
    v1::SandboxOrder::Mount& added = *sandbox.add_mounts();
    added.set_source(mount.source);
    added.set_target(mount.target);
    added.set_read_only(mount.read_only);
  }
  if (plan.code.image) describe_image(*start.mutable_image(), plan, variant, features);
  return start;
}

}  // namespace fallow::client
