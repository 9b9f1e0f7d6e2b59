/// cuBLASLt exists only so that it can be loaded.
#include <cublasLt.h>

extern "C" size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
