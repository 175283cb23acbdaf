# Plugins as a stranger would write them, from an installed Tenter's headers alone:
#   meson setup build && ninja -C build
project('examples', 'c', 'cpp', default_options: ['c_std=c11', 'cpp_std=c++17', 'warning_level=2', 'buildtype=release'])

cc = meson.get_compiler('c')
needs = [dependency('tenter').partial_dependency(compile_args: true), cc.find_library('m')]
# Hidden visibility alone would leave C++'s templates and CUDA's runtime exported.
only_the_descriptor = '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'

foreach source : [
    'activation-stats.c',
    'batch-ramp.c',
    'contrastive.c',
    'convnet.c',
    'distill.c',
    'dp-sgd.c',
    'fgsm.c',
    'galore.c',
    'layer-decay.c',
    'length-warmup.c',
    'median-norm.cpp',
    'mlp.c',
    'neftune.c',
    'prompt-tuning.c',
    'sam.c',
    'stochastic-depth.c',
    'stream.c',
    'switch.c',
    'z-loss.c',
]
    shared_library(source.split('.')[0], source, name_prefix: '', dependencies: needs, link_args: only_the_descriptor)
endforeach

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
if nvcc.found()
    # nvcc links CUDA's runtime in, so the plugin also loads where there is no toolkit.
    host_part = static_library('soft-cap', 'soft-cap.c', c_args: '-DWITH_CUDA', dependencies: needs)
    custom_target(
        input: ['soft-cap.cu', host_part.extract_all_objects(recursive: false)],
        output: 'soft-cap.so',
        depend_files: 'soft-cap.h',
        command: [nvcc, '-arch=sm_80', '-shared', '-Xcompiler=-fPIC', '-Xlinker', only_the_descriptor.substring(4), '@INPUT@', '-o', '@OUTPUT@'],
        build_by_default: true,
    )
else
    shared_library('soft-cap', 'soft-cap.c', name_prefix: '', dependencies: needs, link_args: only_the_descriptor)
endif

rustc = find_program('rustc', required: false)
if rustc.found()
    custom_target(
        input: 'good-enough.rs',
        output: 'good-enough.so',
        command: [rustc, '--edition=2021', '--crate-type=cdylib', '-O', '-Cpanic=abort', '@INPUT@', '-o', '@OUTPUT@'],
        build_by_default: true,
    )
endif
