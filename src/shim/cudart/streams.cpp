// The runtime's streams, events and graphs.
#include "shim/cudart/runtime.h"

namespace vmmref::shim {
extern "C" {

Result cudaStreamCreate(Stream* stream) { return in_context(cuStreamCreate, stream, 0U); }
Result cudaEventCreate(Event* event) { return in_context(cuEventCreate, event, 0U); }

VMMREF_FORWARD(cudaDeviceGetStreamPriorityRange, in_context, cuCtxGetStreamPriorityRange, 2)
VMMREF_FORWARD(cudaStreamCreateWithFlags, in_context, cuStreamCreate, 2)
VMMREF_FORWARD(cudaStreamCreateWithPriority, in_context, cuStreamCreateWithPriority, 3)
VMMREF_FORWARD(cudaStreamDestroy, in_context, cuStreamDestroy_v2, 1)
VMMREF_FORWARD_ON_STREAM(cudaStreamSynchronize, cuStreamSynchronize, 1)
VMMREF_FORWARD_ON_STREAM(cudaStreamQuery, cuStreamQuery, 1)
VMMREF_FORWARD_ON_STREAM(cudaStreamWaitEvent, cuStreamWaitEvent, 3)
VMMREF_FORWARD_ON_STREAM(cudaStreamGetFlags, cuStreamGetFlags, 2)
VMMREF_FORWARD_ON_STREAM(cudaStreamGetPriority, cuStreamGetPriority, 2)
VMMREF_FORWARD_ON_STREAM(cudaStreamGetDevice, cuStreamGetDevice, 2)
VMMREF_FORWARD_ON_STREAM(cudaStreamGetId, cuStreamGetId, 2)
VMMREF_FORWARD_ON_STREAM(cudaStreamIsCapturing, cuStreamIsCapturing, 2)
VMMREF_FORWARD_ON_STREAM(cudaStreamBeginCapture, cuStreamBeginCapture_v2, 2)
VMMREF_FORWARD_ON_STREAM(cudaStreamEndCapture, cuStreamEndCapture, 2)
VMMREF_FORWARD(cudaGraphGetNodes, in_context, cuGraphGetNodes, 3)
VMMREF_FORWARD(cudaGraphInstantiate, in_context, cuGraphInstantiateWithFlags, 3)
VMMREF_FORWARD(cudaGraphInstantiateWithFlags, in_context, cuGraphInstantiateWithFlags, 3)
VMMREF_FORWARD_ON_STREAM(cudaGraphLaunch, cuGraphLaunch, 2)
VMMREF_FORWARD(cudaGraphDestroy, in_context, cuGraphDestroy, 1)
VMMREF_FORWARD(cudaGraphExecDestroy, in_context, cuGraphDestroy, 1)
VMMREF_FORWARD(cudaIpcGetEventHandle, in_context, cuIpcGetEventHandle, 2)
VMMREF_FORWARD(cudaIpcOpenEventHandle, in_context, cuIpcOpenEventHandle, 2)
VMMREF_FORWARD(cudaThreadExchangeStreamCaptureMode, initialised, cuThreadExchangeStreamCaptureMode,
               1)
VMMREF_FORWARD_ON_STREAM(cudaLaunchHostFunc, cuLaunchHostFunc, 3)
VMMREF_FORWARD_ON_STREAM(cudaStreamAddCallback, cuStreamAddCallback, 4)
VMMREF_FORWARD(cudaEventCreateWithFlags, in_context, cuEventCreate, 2)
VMMREF_FORWARD(cudaEventDestroy, in_context, cuEventDestroy_v2, 1)
VMMREF_FORWARD_ON_STREAM(cudaEventRecord, cuEventRecord, 2)
VMMREF_FORWARD_ON_STREAM(cudaEventRecordWithFlags, cuEventRecordWithFlags, 3)
VMMREF_FORWARD(cudaEventQuery, initialised, cuEventQuery, 1)
VMMREF_FORWARD(cudaEventSynchronize, in_context, cuEventSynchronize, 1)
VMMREF_FORWARD(cudaEventElapsedTime, in_context, cuEventElapsedTime_v2, 3)

}  // extern "C"
}  // namespace vmmref::shim
