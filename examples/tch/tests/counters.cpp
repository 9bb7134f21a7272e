// What libtorch itself says of its CUDA allocator, as the tests' truth.
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>

struct Counters {
  int64_t allocated, allocated_peak, allocated_total, allocations, reserved, reserved_peak, failures;
};

// The figures behind torch.cuda.memory_stats().
extern "C" Counters torch_counters(int8_t device) {
  auto stats = c10::getDeviceAllocator(c10::DeviceType::CUDA)->getDeviceStats(device);
  auto allocated = stats.allocated_bytes[0], reserved = stats.reserved_bytes[0];
  return {allocated.current, allocated.peak, allocated.allocated, stats.allocation[0].allocated,
          reserved.current,  reserved.peak,  stats.num_ooms};
}

// Listens where PyTorch's profiler does.
struct Listener : c10::MemoryReportingInfoBase {
  int64_t bytes = 0;

  bool memoryProfilingEnabled() const override { return true; }

  void reportMemoryUsage(void*, int64_t size, size_t, size_t, c10::Device) override {
    bytes += std::max<int64_t>(size, 0);
  }
};

extern "C" int64_t bytes_reported_during(void (*work)()) {
  auto listener = std::make_shared<Listener>();
  c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, listener);
  work();
  return listener->bytes;
}
