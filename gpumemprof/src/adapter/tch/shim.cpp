// The two virtual calls of libtorch's CUDA allocator that have no C interface. Both may throw.
//
// They go through c10's interface for any device, so this needs no CUDA header or library and
// links with a libtorch built for the CPU alone.

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstdio>

namespace {

constexpr auto CUDA = c10::DeviceType::CUDA;

// Null until the program has used a GPU, so that nothing here initialises CUDA.
c10::DeviceAllocator* allocator_in_use() {
  if (!c10::impl::hasDeviceGuardImpl(CUDA)) {
    return nullptr;
  }
  auto* allocator = dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(CUDA));
  return allocator && allocator->initialized() ? allocator : nullptr;
}

} // namespace

// -1 if the allocator is not in use, there is no such device, or it does not say.
extern "C" int64_t gpumemprof_torch_reserved(int8_t device) noexcept {
  try {
    auto* allocator = allocator_in_use();
    if (!allocator || device >= c10::impl::getDeviceGuardImpl(CUDA)->deviceCount()) {
      return -1;
    }
    constexpr auto all_pools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    return allocator->getDeviceStats(device).reserved_bytes[all_pools].current;
  } catch (...) {
    return -1;
  }
}

// Empties the cache on every device. On failure, writes why.
extern "C" bool gpumemprof_torch_empty_cache(char* why, size_t capacity) noexcept {
  try {
    if (auto* allocator = allocator_in_use()) {
      allocator->emptyCache();
    }
    return true;
  } catch (const std::exception& error) {
    std::snprintf(why, capacity, "%s", error.what());
  } catch (...) {
    std::snprintf(why, capacity, "libtorch threw an unknown exception");
  }
  return false;
}
