# The modules that libtenter opens by name link their own copies of these.
portable_sources = files('error.c', 'scalar.c')
base_headers = declare_dependency(compile_args: view['base'], dependencies: [plugin_api, libm])
base_library = static_library(
    'base',
    portable_sources,
    'arena.c console.c encoding.c files.c folders.c globs.c launch.c steady_file.c thread.c words.c'.split(),
    dependencies: [base_headers, dependency('libutf8proc'), dependency('threads')],
    gnu_symbol_visibility: 'hidden',
)
base = declare_dependency(link_with: base_library, dependencies: [base_headers, dependency('libutf8proc')])
