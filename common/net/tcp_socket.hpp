#pragma once

#include "common/base/fd.hpp"
#include "common/net/address.hpp"

/// TCP sockets that do not block.
namespace fallow {

/// Port 0 stands for any. The address "::" stands for those of IPv4 too.
Fd listen_tcp(const IpAddress& address);
IpAddress bound_address(int socket);
/// Empty if nobody is waiting.
Fd accept_tcp(int listener);
/// It turns writable once that is over. If it has failed, the first write says why.
Fd begin_connecting(const IpAddress& address);

}  // namespace fallow
