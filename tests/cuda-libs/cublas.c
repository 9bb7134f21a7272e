/* A stand-in for the part of cuBLAS that candle links, since the real library does not start on
 * the simulated driver. Products are not computed, and no workspace is allocated. */
#include <cublas_v2.h>
#include <stdlib.h>

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    *handle = malloc(1);
    return *handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k,
    const void *alpha, const void *a, cudaDataType a_type, int a_lead, long long a_stride,
    const void *b, cudaDataType b_type, int b_lead, long long b_stride, const void *beta, void *c,
    cudaDataType c_type, int c_lead, long long c_stride, int batches, cublasComputeType_t compute,
    cublasGemmAlgo_t algorithm) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDgemmStridedBatched(
    cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k,
    const double *alpha, const double *a, int a_lead, long long a_stride, const double *b,
    int b_lead, long long b_stride, const double *beta, double *c, int c_lead, long long c_stride,
    int batches) {
    return CUBLAS_STATUS_SUCCESS;
}
