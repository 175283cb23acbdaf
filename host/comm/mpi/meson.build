shared_library(
    'tenter-mpi',
    'mpi.c',
    portable_sources,
    dependencies: [comm_headers, mpi],
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: module_dir,
)
