test_headers = declare_dependency(include_directories: '..')
subdir('plugins')
executable('localized', 'programs/localized.c', link_with: libtenter, dependencies: public_headers)
# tools/check-arm builds this for Arm.
executable('check-kernels', 'programs/check_kernels.c', dependencies: [kernels, test_headers])
executable('time-products', 'programs/time_products.c', dependencies: [kernels, test_headers])
shared_library(
    'many-cores',
    'programs/many_cores.c',
    c_args: '-Wno-missing-prototypes', # libgomp has no header for what the compiler calls
    dependencies: [base, test_headers, dependency('dl')],
)
if has_cuda and add_languages('cpp', native: false, required: false)
    subdir('emulator')
    if has_cudnn # built outside emulator/, where the module's mock would come first on its run path
        executable('cudnn-graphs', 'emulator/cudnn_graphs.c', link_with: cudnn_module, dependencies: cuda_headers)
    endif
endif

# The host with a deprecated table version, which the product does not have. The first definition of a symbol wins.
executable('elder-host', 'abi/old_tables.c', '../host/cli/main.c', dependencies: [host_internals, test_headers])

check = dependency('check', required: get_option('tests'))
if check.found()
    unit = executable(
        'unit',
        files(
            'unit/backends.c',
            'unit/config.c',
            'unit/folders.c',
            'unit/host_memory.c',
            'unit/main.c',
            'unit/meter.c',
            'unit/pool.c',
            'unit/random.c',
            'unit/round_trip.c',
            'unit/scalar.c',
            'unit/sharding.c',
            'unit/shuffle.c',
            'unit/tape.c',
            'unit/team.c',
            'unit/timeline.c',
            'unit/tokenizer.c',
        ),
        dependencies: [check, host_internals, test_headers],
    )
    test('unit', unit, timeout: 1200)
endif
