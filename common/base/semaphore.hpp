#pragma once

#include <semaphore.h>

#include "common/base/handle.hpp"

namespace fallow {

/// Not std::binary_semaphore, which spins on a core that the other thread needs.
class Semaphore : NonMovable {
 public:
  Semaphore() { sem_init(&semaphore_, 0, 0); }
  ~Semaphore() { sem_destroy(&semaphore_); }

  void release() { sem_post(&semaphore_); }
  void acquire() {
    while (sem_wait(&semaphore_) != 0) continue;  // A signal has come.
  }

 private:
  sem_t semaphore_{};
};

}  // namespace fallow
