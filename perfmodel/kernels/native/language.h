/* The types, constants and macros of OpenCL C. Clang declares the builtin functions itself. */

#define __opencl_c_named_address_space_builtins 1
#define __opencl_c_atomic_order_seq_cst 1
#define __opencl_c_atomic_scope_device 1
#define __IMAGE_SUPPORT__ 1
#ifndef __OPENCL_VERSION__
#define __OPENCL_VERSION__ 300
#endif

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong, size_t, uintptr_t;
typedef long ptrdiff_t, intptr_t;
typedef uint cl_mem_fence_flags;

#define PM_VECTOR(T, N) typedef T T##N __attribute__((ext_vector_type(N)));
#define PM_VECTORS(T) PM_VECTOR(T, 2) PM_VECTOR(T, 3) PM_VECTOR(T, 4) PM_VECTOR(T, 8) PM_VECTOR(T, 16)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
PM_VECTORS(char) PM_VECTORS(uchar) PM_VECTORS(short) PM_VECTORS(ushort) PM_VECTORS(int) PM_VECTORS(uint)
PM_VECTORS(long) PM_VECTORS(ulong) PM_VECTORS(half) PM_VECTORS(float) PM_VECTORS(double)
#pragma OPENCL EXTENSION cl_khr_fp16 : disable

#define NULL ((void *)0)
#define __kernel_exec(X, T) __kernel
#define kernel_exec(X, T) __kernel

#define CHAR_BIT 8
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define CHAR_MAX SCHAR_MAX
#define CHAR_MIN SCHAR_MIN
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX (~0U)
#define LONG_MAX __LONG_MAX__
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX (~0UL)

#define FLT_RADIX 2
#define FLT_DIG __FLT_DIG__
#define FLT_MANT_DIG __FLT_MANT_DIG__
#define FLT_MAX_10_EXP __FLT_MAX_10_EXP__
#define FLT_MAX_EXP __FLT_MAX_EXP__
#define FLT_MIN_10_EXP __FLT_MIN_10_EXP__
#define FLT_MIN_EXP __FLT_MIN_EXP__
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_DIG __DBL_DIG__
#define DBL_MANT_DIG __DBL_MANT_DIG__
#define DBL_MAX_10_EXP __DBL_MAX_10_EXP__
#define DBL_MAX_EXP __DBL_MAX_EXP__
#define DBL_MIN_10_EXP __DBL_MIN_10_EXP__
#define DBL_MIN_EXP __DBL_MIN_EXP__
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__
#define HALF_MAX 65504.0h
#define HALF_MIN 0x1p-14h
#define HALF_EPSILON 0x1p-10h
#define MAXFLOAT FLT_MAX
#define INFINITY __builtin_inff()
#define HUGE_VALF INFINITY
#define HUGE_VAL __builtin_inf()
#define NAN __builtin_nanf("")
#define FP_ILOGB0 INT_MIN
#define FP_ILOGBNAN INT_MAX

#define M_E 2.718281828459045
#define M_E_F 2.718281828459045f
#define M_LOG2E 1.4426950408889634
#define M_LOG2E_F 1.4426950408889634f
#define M_LOG10E 0.43429448190325176
#define M_LOG10E_F 0.43429448190325176f
#define M_LN2 0.6931471805599453
#define M_LN2_F 0.6931471805599453f
#define M_LN10 2.302585092994046
#define M_LN10_F 2.302585092994046f
#define M_PI 3.141592653589793
#define M_PI_F 3.141592653589793f
#define M_PI_2 1.5707963267948966
#define M_PI_2_F 1.5707963267948966f
#define M_PI_4 0.7853981633974483
#define M_PI_4_F 0.7853981633974483f
#define M_1_PI 0.3183098861837907
#define M_1_PI_F 0.3183098861837907f
#define M_2_PI 0.6366197723675814
#define M_2_PI_F 0.6366197723675814f
#define M_2_SQRTPI 1.1283791670955126
#define M_2_SQRTPI_F 1.1283791670955126f
#define M_SQRT2 1.4142135623730951
#define M_SQRT2_F 1.4142135623730951f
#define M_SQRT1_2 0.7071067811865476
#define M_SQRT1_2_F 0.7071067811865476f

enum { CLK_LOCAL_MEM_FENCE = 1, CLK_GLOBAL_MEM_FENCE = 2, CLK_IMAGE_MEM_FENCE = 4 };
enum {
    CLK_NORMALIZED_COORDS_FALSE = 0, CLK_NORMALIZED_COORDS_TRUE = 1,
    CLK_ADDRESS_NONE = 0, CLK_ADDRESS_CLAMP_TO_EDGE = 2, CLK_ADDRESS_CLAMP = 4, CLK_ADDRESS_REPEAT = 6,
    CLK_ADDRESS_MIRRORED_REPEAT = 8, CLK_FILTER_NEAREST = 16, CLK_FILTER_LINEAR = 32
};
typedef enum memory_order {
    memory_order_relaxed, memory_order_acquire = 2, memory_order_release, memory_order_acq_rel,
    memory_order_seq_cst
} memory_order;
typedef enum memory_scope {
    memory_scope_work_item, memory_scope_work_group, memory_scope_device, memory_scope_all_svm_devices,
    memory_scope_sub_group
} memory_scope;

int printf(__constant const char *format, ...);

/* A group's copy is shared among its work-items, and waiting for it is a barrier. */
#define PM_EACH_ITEM(count) \
    for (size_t pm_i = get_local_id(0) + get_local_size(0) * (get_local_id(1) + get_local_size(1) * get_local_id(2)); \
         pm_i < (count); pm_i += get_local_size(0) * get_local_size(1) * get_local_size(2))
static inline size_t __attribute__((overloadable)) pm_apart(const __global void *p, size_t by) { return by; }
static inline size_t __attribute__((overloadable)) pm_apart(const __local void *p, size_t by) { return 1; }
#define async_work_group_strided_copy(to, from, count, by, event) \
    ({ PM_EACH_ITEM(count) (to)[pm_i * pm_apart(to, by)] = (from)[pm_i * pm_apart(from, by)]; (event_t)0; })
#define async_work_group_copy(to, from, count, event) async_work_group_strided_copy(to, from, count, 1, event)
#define wait_group_events(count, events) barrier(CLK_LOCAL_MEM_FENCE)
#define prefetch(pointer, count) ((void)0)
