#pragma once

#include "client/lease/lease_spec.hpp"
#include "fallow/v1/executor.pb.h"

namespace fallow::client {

/// What an executor needs in order to start a grant's workers, but for the grant and the transport.
/// `variant` is the image's, for a node with those `features`.
v1::HostRequest::Start start_request(const LeaseSpec& spec, const image::Variant& variant,
                                     const image::Features& features);

}  // namespace fallow::client
