cpp_arguments = ['-D_GNU_SOURCE', '-Wno-unknown-pragmas', '-Wno-missing-field-initializers', '-fno-strict-aliasing', '-fno-exceptions']
kernel_sources = []
foreach name : cuda_kernel_names
    kernel_sources += configure_file(input: 'kernel.cpp.in', output: name + '.cpp', configuration: {'name': name})
endforeach

shared_library('cuda', 'driver.c', dependencies: [cuda_headers, test_headers], soversion: '1')
# The mocks come before the real cuBLASLt, which is linked for its descriptors.
emulator = shared_library(
    'tenter-cuda',
    files('card.c', 'cublas.c', 'fiber.c', 'grid.c', 'memory.c', 'streams.c'),
    cuda_host_sources,
    kernel_sources,
    cpp_args: cpp_arguments,
    objects: cuda_host_objects,
    dependencies: [cuda_host_needs, test_headers],
    gnu_symbol_visibility: 'hidden',
    override_options: ['cpp_std=c++17', 'optimization=2'],
)
if has_nccl and mpi.found()
    shared_library(
        'tenter-nccl',
        'nccl.c',
        nccl_sources,
        link_with: emulator,
        dependencies: [cuda_headers, test_headers, mpi, libm],
        gnu_symbol_visibility: 'hidden',
    )
endif
executable('launch-all', 'launch_all.c', dependencies: kernels)
shared_library(
    'tenter-cudnn',
    'cudnn.c',
    portable_sources,
    objects: kernels_library.extract_objects('reference/attention.c'),
    link_with: emulator,
    dependencies: [cuda_headers, test_headers, libm, openmp],
    gnu_symbol_visibility: 'hidden',
)
