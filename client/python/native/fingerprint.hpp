#pragma once

#include <array>
#include <string>
#include <vector>

#include "client/python/native/binding.hpp"

namespace fallow::python {

/// It changes with a dict's contents. 0 if there is no telling.
std::uint64_t version_of(PyObject* container);

/// All of it that can be replaced. Null stands for None.
using FunctionParts = std::array<PyObject*, 7>;
FunctionParts parts_of_function(PyObject* object);

/// Tells, without looking at each item, that some containers, cells and functions still hold the
/// very same objects. Keep those alive meanwhile, or another could take the address of one.
class Fingerprint {
 public:
  /// Returns false if there is no telling for this one.
  bool add(PyObject* container);
  [[nodiscard]] bool matches() const;

 private:
  struct Entry {
    PyObject* container;
    std::size_t size;
  };

  std::vector<Entry> entries_;
  std::string bytes_;
};

}  // namespace fallow::python
