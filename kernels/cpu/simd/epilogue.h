// What follows a matrix product: bias, activation and addend, applied to fp32 sums that are still in L1. This saves a
// pass over memory for each, and a 16-bit output is rounded only once.
//
// It runs on the calling thread and touches only the part of the output that it is given.
#ifndef TN_SIMD_EPILOGUE_H
#define TN_SIMD_EPILOGUE_H

#include "kernels/cpu/simd/simd.h"

// Makes the part of the output from (row, column) on, of sums [rows,columns] whose rows have room for whole vectors.
void SIMD(finish)(const tn_matmul_args *args, tn_matrix sums, int64_t row, int64_t rows, int64_t column,
                  int64_t columns);

#endif
