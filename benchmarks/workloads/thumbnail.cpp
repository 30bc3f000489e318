// Shrinks a JPEG of 1920 by 1080 to a tenth each way.
#include <cmath>
#include <cstdio>
#include <random>
// It needs <cstdio> first.
#include <jpeglib.h>

#include "benchmarks/workloads/workload.hpp"
#include "common/base/fail.hpp"
#include "common/base/handle.hpp"

namespace fallow::bench {
namespace {

constexpr unsigned kWidth = 1920;
constexpr unsigned kHeight = 1080;
constexpr unsigned kShrink = 10;
constexpr unsigned kColours = 3;

struct Picture {
  unsigned width = 0;
  unsigned height = 0;
  std::vector<JSAMPLE> samples = std::vector<JSAMPLE>(std::size_t{width} * height * kColours);

  JSAMPLE& at(unsigned x, unsigned y, unsigned colour = 0) {
    return samples[(y * width + x) * kColours + colour];
  }
  void paint(const auto& value_at) {
    for (unsigned i = 0; i < samples.size(); ++i)
      samples[i] =
          static_cast<JSAMPLE>(value_at(i / kColours % width, i / kColours / width, i % kColours));
  }
};

/// libjpeg's own handler would end the process.
jpeg_error_mgr* throwing(jpeg_error_mgr& errors) {
  jpeg_std_error(&errors)->error_exit = [](j_common_ptr state) {
    std::array<char, JMSG_LENGTH_MAX> text{};
    state->err->format_message(state, text.data());
    fail(ErrorCode::protocol, "libjpeg failed: {}", text.data());
  };
  errors.output_message = [](j_common_ptr /*state*/) {};
  return &errors;
}

Picture decode(ByteView bytes) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct state{};
  state.err = throwing(errors);
  jpeg_create_decompress(&state);
  const Handle<jpeg_decompress_struct, jpeg_destroy_decompress> owner(&state);
  jpeg_mem_src(&state, values_in<JOCTET>(bytes).data(), bytes.size());
  jpeg_read_header(&state, TRUE);
  state.out_color_space = JCS_RGB;
  jpeg_start_decompress(&state);
  Picture picture{state.output_width, state.output_height};
  while (state.output_scanline < picture.height) {
    JSAMPROW row = &picture.at(0, state.output_scanline);
    jpeg_read_scanlines(&state, &row, 1);
  }
  return picture;
}

/// `room` must have as many bytes as the picture.
std::size_t encode(Picture& picture, ByteSpan room) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct state{};
  state.err = throwing(errors);
  jpeg_create_compress(&state);
  const Handle<jpeg_compress_struct, jpeg_destroy_compress> owner(&state);
  auto* start = reinterpret_cast<JOCTET*>(room.data());
  unsigned long size = room.size();
  jpeg_mem_dest(&state, &start, &size);
  state.image_width = picture.width;
  state.image_height = picture.height;
  state.input_components = kColours;
  state.in_color_space = JCS_RGB;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, 90, TRUE);
  jpeg_start_compress(&state, TRUE);
  while (state.next_scanline < picture.height) {
    JSAMPROW row = &picture.at(0, state.next_scanline);
    jpeg_write_scanlines(&state, &row, 1);
  }
  jpeg_finish_compress(&state);
  return size;
}

/// What the photograph shows, less its grain.
double scene_at(double x, double y, unsigned colour) {
  return 128 + 100 * std::sin(x / (150 + 40 * colour)) * std::cos(y / (190 - 30 * colour));
}

Blob make_photograph() {
  Picture picture{kWidth, kHeight};
  std::mt19937 random(picture.samples.size());
  picture.paint([&](unsigned x, unsigned y, unsigned colour) {
    return scene_at(x, y, colour) + static_cast<double>(random() % 25) - 12;
  });
  Blob file(picture.samples.size());
  file.resize(encode(picture, file));
  return file;
}

std::size_t room_for_thumbnail(ByteView /*input*/) {
  return kWidth / kShrink * (kHeight / kShrink) * kColours;
}

std::size_t shrink(ByteView input, ByteSpan reply) {
  Picture large = decode(input);
  if (large.width != kWidth || large.height != kHeight)
    fail(ErrorCode::protocol, "the picture has the wrong size");
  Picture small{kWidth / kShrink, kHeight / kShrink};
  small.paint([&](unsigned x, unsigned y, unsigned colour) {
    unsigned sum = 0;
    for (unsigned down = 0; down < kShrink; ++down) {
      for (unsigned across = 0; across < kShrink; ++across)
        sum += large.at(x * kShrink + across, y * kShrink + down, colour);
    }
    return sum / (kShrink * kShrink);
  });
  return encode(small, reply);
}

bool shows_the_scene(ByteView /*input*/, ByteView reply) {
  try {
    Picture small = decode(reply);
    if (small.width != kWidth / kShrink || small.height != kHeight / kShrink) return false;
    bool is_close = true;
    small.paint([&](unsigned x, unsigned y, unsigned colour) {
      is_close =
          is_close && std::abs(small.at(x, y, colour) -
                               scene_at((x + 0.5) * kShrink, (y + 0.5) * kShrink, colour)) < 16;
      return 0;
    });
    return is_close;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

const Workload kThumbnail{"thumbnail", make_photograph, room_for_thumbnail, shrink,
                          shows_the_scene};

std::string jpeg_version() {
#ifdef LIBJPEG_TURBO_VERSION_NUMBER
  constexpr int kNumber = LIBJPEG_TURBO_VERSION_NUMBER;
  return fmt::format("turbo {}.{}.{}", kNumber / 1'000'000, kNumber / 1000 % 1000, kNumber % 1000);
#else
  return std::to_string(JPEG_LIB_VERSION);
#endif
}

}  // namespace fallow::bench
