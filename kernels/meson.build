instruction_sets = {'generic': []}
if host_machine.cpu_family() == 'x86_64'
    avx2 = ['-mavx2', '-mfma', '-mf16c', '-mprfchw']
    avx512 = avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']
    instruction_sets += {'avx2': avx2, 'avx512': avx512, 'avx512bf16': avx512 + ['-mavx512bf16']}
elif host_machine.cpu_family() == 'aarch64'
    # GCC's first scheduling pass would load all of a tile's operands at once, and push its sums out of the registers.
    instruction_sets = {'generic': cc.get_supported_arguments('-fno-schedule-insns')}
endif

kernel_headers = declare_dependency(compile_args: view['kernels'], dependencies: base_headers)
simd_sources = files(
    'cpu/simd/attention.c',
    'cpu/simd/attention_piece.c',
    'cpu/simd/batch_norm.c',
    'cpu/simd/dequantize.c',
    'cpu/simd/elementwise.c',
    'cpu/simd/epilogue.c',
    'cpu/simd/few_rows.c',
    'cpu/simd/indexing.c',
    'cpu/simd/kv_cache.c',
    'cpu/simd/loss.c',
    'cpu/simd/matmul.c',
    'cpu/simd/norm.c',
    'cpu/simd/optimizer.c',
    'cpu/simd/peak.c',
    'cpu/simd/softmax.c',
    'cpu/simd/sums.c',
    'cpu/simd/table.c',
    'cpu/simd/tiles.c',
    'cpu/simd/untuned.c',
    'cpu/simd/windows.c',
)
simd_libraries = []
foreach name, flags : instruction_sets
    simd_libraries += static_library(
        name,
        simd_sources,
        c_args: flags + ['-DSIMD_SET=' + name, '-ffp-contract=fast', '-fno-math-errno', '-falign-loops=32'],
        dependencies: [kernel_headers, openmp],
        gnu_symbol_visibility: 'hidden',
    )
endforeach

onednn = cc.find_library('dnnl', has_headers: 'dnnl.h', required: get_option('onednn'))
kernels_library = static_library(
    'kernels',
    files(
        'backends.c',
        'counting.c',
        'cpu/cpu.c',
        onednn.found() ? 'cpu/onednn.c' : 'cpu/onednn_absent.c',
        'cpu/team.c',
        'gpus.c',
        'harness/attention_cases.c',
        'harness/cases.c',
        'harness/gradients.c',
        'harness/harness.c',
        'harness/image_cases.c',
        'harness/product_cases.c',
        'harness/trial.c',
        'host_memory.c',
        'host_runtime.c',
        'meter.c',
        'nf4.c',
        'pool.c',
        'random.c',
        'reference/attention.c',
        'reference/batch_norm.c',
        'reference/dense.c',
        'reference/indexing.c',
        'reference/kv_cache.c',
        'reference/loss.c',
        'reference/norm.c',
        'reference/optimizer.c',
        'reference/reference.c',
        'reference/softmax.c',
        'reference/untuned.c',
        'reference/windows.c',
    ),
    dependencies: [kernel_headers, base, openmp, onednn, dependency('dl')],
    link_with: simd_libraries,
    gnu_symbol_visibility: 'hidden',
)
kernels = declare_dependency(link_with: kernels_library, dependencies: [kernel_headers, base, openmp])

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
has_cuda = false
if nvcc.found()
    subdir('cuda')
endif
