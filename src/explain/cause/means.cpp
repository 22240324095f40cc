#include "explain/cause/means.h"

namespace vmmref {

Means means_of(Framework framework) {
  constexpr std::string_view kSnapshot =
      "torch.cuda.memory._record_memory_history(); torch._C._cuda_attach_out_of_memory_observer("
      "lambda *_: torch.cuda.memory._dump_snapshot(\"oom.pickle\"))";
  constexpr std::string_view kFraction = "torch.cuda.set_per_process_memory_fraction(1.0)";
  switch (framework) {
    case Framework::torch:
      return {"PYTORCH_CUDA_ALLOC_CONF", "", kSnapshot, kFraction};
    case Framework::torch_hip:
      return {"PYTORCH_HIP_ALLOC_CONF", "", kSnapshot, kFraction, "rocm-smi --showpids"};
    case Framework::torch_xpu:
      return {
          "PYTORCH_ALLOC_CONF", "",
          "print(torch.xpu.mem_get_info(), torch.xpu.memory_stats())  # where the OOM is caught",
          "torch.xpu.set_per_process_memory_fraction(1.0)", "xpu-smi ps"};
    case Framework::torch_npu:
      return {"PYTORCH_NPU_ALLOC_CONF", "", "export OOM_SNAPSHOT_ENABLE=1",
              "torch.npu.set_per_process_memory_fraction(1.0)", "npu-smi info"};
    case Framework::paddle:
      return {"", "export FLAGS_use_virtual_memory_auto_growth=1",
              "print(paddle.device.cuda.memory_allocated(), paddle.device.cuda.memory_reserved())  "
              "# where the OOM is caught",
              "unset FLAGS_gpu_memory_limit_mb"};
    case Framework::xla:
      return {"",
              "export TF_GPU_ALLOCATOR=cuda_malloc_async XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async",
              "export TF_CPP_MIN_LOG_LEVEL=0", "export XLA_PYTHON_CLIENT_MEM_FRACTION=0.95"};
    case Framework::rmm:
      return {"", "rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource())",
              "rmm.enable_logging(log_file_name=\"rmm.csv\")", ""};
    case Framework::cupy:
      return {"", "cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)",
              "print(cupy.get_default_memory_pool().used_bytes(), cupy.cuda.Device().mem_info)  # "
              "where the OOM is caught",
              "cupy.get_default_memory_pool().set_limit(size=0)"};
    case Framework::none:
      break;
  }
  return {"", "", "", ""};
}

}  // namespace vmmref
