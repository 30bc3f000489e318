#include "common/http/settings.hpp"

#include "common/rpc/target.hpp"

namespace fallow::http {

Settings Settings::read(Config& config, std::uint16_t usual_port, bool has_page) {
  Settings settings;
  config.read("web.listen", settings.listen);
  config.check("web.listen", [&] {
    if (settings.listen.empty()) return;
    if (settings.listen.find_first_not_of(":0123456789") == std::string::npos &&
        settings.listen.find("::") == std::string::npos)
      fail(ErrorCode::bad_config, "write the host too, as in \"localhost:{}\"", usual_port);
    settings.listen = rpc::parse_target(settings.listen, usual_port);
    if (settings.listen.starts_with("unix:") || settings.listen.starts_with("unix-abstract:"))
      fail(ErrorCode::bad_config, "write HOST or HOST:PORT");
  });
  config.read("web.open_metrics", settings.has_open_metrics);
  if (has_page) config.read("web.open_page", settings.has_open_page);
  return settings;
}

}  // namespace fallow::http
