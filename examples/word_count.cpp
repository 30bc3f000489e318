// Counts the words of many files at once, on leased workers: word_count text.so FILE...
#include <fallow/client.hpp>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <list>

namespace {

struct File {
  std::string name;
  fallow::Buffer text;
  std::uint64_t words = 0;
  fallow::Pending call{};  // Last, so that it ends before the memory that it borrows.
};

fallow::Buffer read(const fallow::Lease& lease, const std::string& name) {
  fallow::Buffer text = lease.buffer(std::filesystem::file_size(name));
  std::ifstream file(name, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(text.data()), static_cast<std::streamsize>(text.size()))) {
    throw std::runtime_error("cannot read " + name);
  }
  return text;
}

void count(const std::string& code, const std::vector<std::string>& names) {
  // Start with one worker, and take up to four if the cluster has them.
  const fallow::Lease lease =
      fallow::Client().lease({.code = code, .workers = 4, .min_workers = 1});
  const fallow::Function count_words = lease.function("count_words");

  std::list<File> files;
  for (const std::string& name : names) {
    File& file = files.emplace_back(File{name, read(lease, name)});
    file.call = count_words.submit(file.text, std::as_writable_bytes(std::span(&file.words, 1)));
  }
  for (const File& file : files) {
    file.call.get();
    std::cout << file.words << ' ' << file.name << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: word_count text.so FILE...\n";
    return 2;
  }
  try {
    count(argv[1], {argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "word_count: " << error.what() << '\n';
    return 1;
  }
}
