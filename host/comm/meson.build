comm_headers = declare_dependency(compile_args: view['comm'], dependencies: base_headers)
comm_library = static_library(
    'comm',
    'group.c',
    dependencies: [comm_headers, base, dependency('dl')],
    gnu_symbol_visibility: 'hidden',
)
comm = declare_dependency(link_with: comm_library, dependencies: [comm_headers, base])

mpi = dependency('mpi', language: 'c', include_type: 'system', required: get_option('mpi'))
if mpi.found()
    subdir('mpi')
endif
