/* inline.h: marks small functions that both host and device code compile. */
#ifndef DT_INLINE_H
#define DT_INLINE_H

#ifdef __CUDACC__
#define DT_INLINE static inline __host__ __device__
#else
#define DT_INLINE static inline __attribute__((always_inline))
#endif

#endif
