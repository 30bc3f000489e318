#pragma once

#include "client/tools/image/stage.hpp"

/// Writes images in the OCI image layout. An image that has the tag already is replaced at once.
namespace fallow::pack {

/// Throws unless an image can be written there without harm to what is not one.
void check_output(const image::OciReference& place);

/// Marks the folder as one for images, so that a copy into it that fails can be tried again.
void start_layout(const image::OciReference& place);

/// The same stage gives the same image, bit for bit.
void write_image(Stage& stage, const image::OciReference& place);
/// Changes no layer.
void write_description(const image::Image& image, const image::Description& description);

}  // namespace fallow::pack
