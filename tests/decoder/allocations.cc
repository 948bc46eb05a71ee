#include "tests/decoder/allocations.h"

#include <atomic>
#include <cstdlib>
#include <new>

namespace {
thread_local size_t of_this_thread = 0;
std::atomic<size_t> of_all_threads = 0;
}  // namespace

void* operator new(size_t size, const std::nothrow_t& /*unused*/) noexcept {
  ++of_this_thread;
  // Any stronger order would hide races from TSan.
  of_all_threads.fetch_add(1, std::memory_order_relaxed);
  return std::malloc(size == 0 ? 1 : size);
}
void* operator new(size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace nvtap {

size_t AllocationsOfThisThread() { return of_this_thread; }
size_t AllocationsOfOtherThreads() { return of_all_threads - of_this_thread; }

}  // namespace nvtap
