# The ways between folders, which stay right when a checkout or an installation is moved as a whole.
ways = {}
foreach name, ends : {
    'build to checkout': [meson.current_build_dir(), meson.project_source_root()],
    'lib to include': [libdir, includedir],
    'lib to data': [libdir, datadir],
    'program to lib': [program_dir, libdir],
    'package to lib': [package_dir, libdir],
    'package to program': [package_dir, program_dir],
    'plugins to package': [plugin_dir, package_dir],
    'bin to program': [prefix / get_option('bindir'), program_dir],
    'pkgconfig to prefix': [libdir / 'pkgconfig', prefix],
    'prefix to lib': [prefix, libdir],
    'prefix to include': [prefix, includedir],
}
    found = run_command('realpath', '--canonicalize-missing', '--relative-to=' + ends[0], ends[1], check: true)
    ways += {name: found.stdout().strip()}
endforeach

public_headers = declare_dependency(include_directories: include_directories('include'), dependencies: plugin_api)
jansson = dependency('jansson', version: '>=2.14')
defines = [
    '-DTN_VERSION="@0@"'.format(meson.project_version()),
    '-DTN_TO_CHECKOUT="@0@"'.format(ways['build to checkout']),
    '-DTN_TO_INCLUDEDIR="@0@"'.format(ways['lib to include']),
    '-DTN_TO_DATADIR="@0@"'.format(ways['lib to data']),
]

# The layers, from the bottom up. Each row has a folder, the folders that it may use (and through them, all that they
# may), the outside libraries that it adds, and its C files.
layers = [
    ['config', 'base', [dependency('yaml-0.1')],
        'foreign_keys hub_cache node options overrides settings yaml_read yaml_write'],
    ['formats', 'config', [jansson, dependency('libxxhash')],
        '''adapter_folder bitsandbytes checksum config_keys generation_config gguf gguf_types json
        json_memory model_folder rope_keys safetensors shards text_file'''],
    ['loader', 'config', [dependency('dl'), cc.find_library('ltdl', has_headers: 'ltdl.h')],
        'catalog detach elf_file home module old_tables probe search_path slots'],
    ['tokenizer', 'formats', [dependency('libpcre2-8', version: '>=10.40')],
        '''added bpe bpe_read built_in_templates builtin changes characters charsmap checksum config decode decode_read
        encode gguf gguf_pipeline normal_form open pattern special steps_read steps_run text unigram word_piece
        wrapping'''],
    ['chat', 'tokenizer', [],
        '''chat conversation jinja_calls jinja_lists jinja_operators jinja_parse jinja_print jinja_render jinja_texts
        jinja_value token_flags turns'''],
    ['records', 'chat', [dependency('dl'), dependency('threads'), dependency('zlib')],
        '''batch cache chats completions corpus crew document feed fields forms indexer labelled packing progress
        record source store stretch summary'''],
    ['engine', 'kernels comm', [],
        '''batch compute engine exchange flatten head joint kv_cache ops_algebra ops_batch_norm ops_block ops_dense
        ops_gradient ops_grouped ops_index ops_linear ops_loss ops_math ops_own ops_rotary own_op_check ops_shape ops_sharded
        ops_windows sharding tape tensor updates values'''],
    ['parallel', 'engine config', [dependency('threads')],
        'layout machine p2p requests stages timeline watchdog world'],
    ['weights', 'parallel', [], 'buckets collect gather gradients placement quantized rounds shares storage update weight'],
    ['metrics', 'parallel formats', [], 'all_reduce metrics'],
    ['plugins', 'weights loader', [], 'call lifetime profile'],
    ['model', 'plugins chat', [],
        'adapter build extend labels load merged model reference run sources submodules task trace vocabulary'],
    ['data', 'plugins chat', [], 'datasets mix order reader repeated shuffle'],
    ['generation', 'model records', [], 'answers generate passes sampling'],
    ['step', 'model data metrics', [], 'batch_loader batch_size executor loss_scale micro_batches passes step updater'],
    ['checkpoint', 'step', [],
        '''changes contents export fingerprint output published record resume save save_state snapshot store
        tensor_files'''],
    ['export', 'checkpoint', [], 'feed folder gguf_file gguf_layout job source'],
    ['services', 'step generation', [],
        'data hooks host metric_calls model_config models ops parameters profile records rewards'],
    ['worker', 'services', [], 'auto_batch dry_run worker'],
    ['plan', 'worker', [], 'advice candidate layout lengths plan sample steps'],
    ['trainer', 'plan export', [public_headers],
        'advise banner extras figures hooks loop predict ranks resolved setup trainer'],
    ['kit', 'trainer', [], 'check results scaffold show symbols trial trial_settings watcher'],
    ['cli', 'kit', [],
        'bench cli completion crashes export generate manual plugins run selftest selftest_training signals tokenize'],
]
layer = {'base': base, 'comm': comm, 'kernels': kernels}
host_libraries = []
foreach row : layers
    name = row[0]
    uses = [declare_dependency(compile_args: view[name])] + row[2]
    foreach used : row[1].split()
        uses += layer[used]
    endforeach
    sources = []
    foreach file : row[3].split()
        sources += name / file + '.c'
    endforeach
    library = static_library(name, sources, c_args: defines, dependencies: uses, gnu_symbol_visibility: 'hidden')
    layer += {name: declare_dependency(link_with: library, dependencies: uses)}
    host_libraries += library
endforeach
host_internals = layer['cli'] # the tests link against this, to reach what libtenter hides

libtenter = shared_library(
    'tenter',
    link_whole: host_libraries,
    dependencies: host_internals,
    install: true,
    install_dir: libdir,
    install_rpath: '$ORIGIN/tenter/modules',
    build_rpath: '$ORIGIN/../kernels/cuda:$ORIGIN/comm/mpi',
    kwargs: wheel ? {} : {'version': meson.project_version()}, # which takes links, and a wheel holds none
)
host = executable(
    'host',
    'cli/main.c',
    link_with: libtenter,
    dependencies: public_headers,
    # A sanitizer makes dlopen's call itself, and then only the program's old-style run path is searched.
    link_args: get_option('b_sanitize') == 'none' ? [] : '-Wl,--disable-new-dtags,-rpath,$ORIGIN/comm/mpi',
    install: true,
    install_dir: program_dir,
    install_rpath: '$ORIGIN' / ways['program to lib'],
)

if not wheel # which has a script of that name. It is not bin/host, since that is a DNS tool
    install_symlink('tenter', install_dir: get_option('bindir'), pointing_to: ways['bin to program'] / 'host')
endif
install_subdir('include/tenter', install_dir: includedir)
install_subdir('kit/templates', install_dir: datadir / 'tenter')
configure_file(
    input: 'tenter.pc.in',
    output: 'tenter.pc',
    configuration: {
        'prefix': ways['pkgconfig to prefix'],
        'libdir': ways['prefix to lib'],
        'includedir': ways['prefix to include'],
        'version': meson.project_version(),
    },
    install_dir: libdir / 'pkgconfig',
)
if meson.can_run_host_binaries()
    foreach flag, place : {
        '--manual': [prefix / get_option('mandir') / 'man1', 'tenter.1'],
        '--completion': [datadir / 'bash-completion/completions', 'tenter'],
    }
        custom_target(
            output: place[1],
            command: [host, flag],
            depends: libtenter, # which has the text, and may change while the program does not
            capture: true,
            install: true,
            install_dir: place[0],
        )
    endforeach
endif
