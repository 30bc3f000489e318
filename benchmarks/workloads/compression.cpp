// Deflates a megabyte of text.
#include <zlib.h>

#include <algorithm>
#include <random>

#include "benchmarks/workloads/workload.hpp"
#include "common/base/fail.hpp"
#include "common/base/units.hpp"

namespace fallow::bench {
namespace {

/// Made-up words, of which a few are common and most are rare.
Blob make_text() {
  std::vector<std::string> words(4096);
  std::mt19937 random(words.size());
  for (std::string& word : words) {
    for (auto left = 2 + random() % 8; left > 0; --left)
      word += static_cast<char>('a' + random() % 26);
  }
  std::vector<char> text;
  while (text.size() < kMiB) {
    const std::size_t among = std::size_t{2} << random() % 12;
    const std::string& word = words[random() % among];
    text.insert(text.end(), word.begin(), word.end());
    text.push_back(random() % 12 == 0 ? '\n' : ' ');
  }
  text.resize(kMiB);
  return blob_of(text);
}

std::size_t room_for_deflated(ByteView text) { return compressBound(text.size()); }

std::size_t deflate_text(ByteView text, ByteSpan reply) {
  uLongf size = reply.size();
  const int result = compress(reinterpret_cast<Bytef*>(reply.data()), &size,
                              values_in<Bytef>(text).data(), text.size());
  if (result != Z_OK) fail(ErrorCode::system, "zlib failed: {}", zError(result));
  return size;
}

bool inflates_to(ByteView text, ByteView reply) {
  Blob again(text.size());
  uLongf size = again.size();
  return reply.size() < text.size() / 2 &&
         uncompress(reinterpret_cast<Bytef*>(again.data()), &size, values_in<Bytef>(reply).data(),
                    reply.size()) == Z_OK &&
         size == text.size() && std::ranges::equal(again, text);
}

}  // namespace

const Workload kCompression{"compression", make_text, room_for_deflated, deflate_text, inflates_to};

std::string deflate_version() { return zlibVersion(); }

}  // namespace fallow::bench
