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
VMMREF_FORWARD(cudaStreamSynchronize, in_context, cuStreamSynchronize, 1)
VMMREF_FORWARD(cudaStreamQuery, in_context, cuStreamQuery, 1)
VMMREF_FORWARD(cudaStreamWaitEvent, in_context, cuStreamWaitEvent, 3)
VMMREF_FORWARD(cudaStreamGetFlags, in_context, cuStreamGetFlags, 2)
VMMREF_FORWARD(cudaStreamGetPriority, in_context, cuStreamGetPriority, 2)
VMMREF_FORWARD(cudaStreamGetDevice, in_context, cuStreamGetDevice, 2)
VMMREF_FORWARD(cudaStreamGetId, in_context, cuStreamGetId, 2)
VMMREF_FORWARD(cudaStreamIsCapturing, in_context, cuStreamIsCapturing, 2)
VMMREF_FORWARD(cudaStreamBeginCapture, in_context, cuStreamBeginCapture_v2, 2)
VMMREF_FORWARD(cudaStreamEndCapture, in_context, cuStreamEndCapture, 2)
VMMREF_FORWARD(cudaGraphGetNodes, in_context, cuGraphGetNodes, 3)
VMMREF_FORWARD(cudaGraphInstantiate, in_context, cuGraphInstantiateWithFlags, 3)
VMMREF_FORWARD(cudaGraphInstantiateWithFlags, in_context, cuGraphInstantiateWithFlags, 3)
VMMREF_FORWARD(cudaGraphLaunch, in_context, cuGraphLaunch, 2)
VMMREF_FORWARD(cudaGraphDestroy, in_context, cuGraphDestroy, 1)
VMMREF_FORWARD(cudaGraphExecDestroy, in_context, cuGraphDestroy, 1)
VMMREF_FORWARD(cudaIpcGetEventHandle, in_context, cuIpcGetEventHandle, 2)
VMMREF_FORWARD(cudaIpcOpenEventHandle, in_context, cuIpcOpenEventHandle, 2)
VMMREF_FORWARD(cudaThreadExchangeStreamCaptureMode, initialised, cuThreadExchangeStreamCaptureMode,
               1)
VMMREF_FORWARD(cudaLaunchHostFunc, in_context, cuLaunchHostFunc, 3)
VMMREF_FORWARD(cudaStreamAddCallback, in_context, cuStreamAddCallback, 4)
VMMREF_FORWARD(cudaEventCreateWithFlags, in_context, cuEventCreate, 2)
VMMREF_FORWARD(cudaEventDestroy, in_context, cuEventDestroy_v2, 1)
VMMREF_FORWARD(cudaEventRecord, in_context, cuEventRecord, 2)
VMMREF_FORWARD(cudaEventRecordWithFlags, in_context, cuEventRecordWithFlags, 3)
VMMREF_FORWARD(cudaEventQuery, initialised, cuEventQuery, 1)
VMMREF_FORWARD(cudaEventSynchronize, in_context, cuEventSynchronize, 1)
VMMREF_FORWARD(cudaEventElapsedTime, in_context, cuEventElapsedTime_v2, 3)

VMMREF_PER_THREAD(cudaStreamSynchronize, _ptsz, 1)
VMMREF_PER_THREAD(cudaStreamQuery, _ptsz, 1)
VMMREF_PER_THREAD(cudaStreamWaitEvent, _ptsz, 3)
VMMREF_PER_THREAD(cudaStreamGetFlags, _ptsz, 2)
VMMREF_PER_THREAD(cudaStreamGetPriority, _ptsz, 2)
VMMREF_PER_THREAD(cudaStreamGetDevice, _ptsz, 2)
VMMREF_PER_THREAD(cudaStreamGetId, _ptsz, 2)
VMMREF_PER_THREAD(cudaStreamIsCapturing, _ptsz, 2)
VMMREF_PER_THREAD(cudaStreamBeginCapture, _ptsz, 2)
VMMREF_PER_THREAD(cudaStreamEndCapture, _ptsz, 2)
VMMREF_PER_THREAD(cudaGraphLaunch, _ptsz, 2)
VMMREF_PER_THREAD(cudaLaunchHostFunc, _ptsz, 3)
VMMREF_PER_THREAD(cudaStreamAddCallback, _ptsz, 4)
VMMREF_PER_THREAD(cudaEventRecord, _ptsz, 2)
VMMREF_PER_THREAD(cudaEventRecordWithFlags, _ptsz, 3)

}  // extern "C"
}  // namespace vmmref::shim
