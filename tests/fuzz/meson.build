# A project of its own, which tools/fuzz builds with clang. It compiles the parsers and nothing else.
project('fuzz', 'c', meson_version: '>=1.0.1', default_options: ['c_std=c11', 'debug=false'])

sanitizers = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all']
add_project_arguments('-DTN_VERSION="fuzz"', language: 'c')
add_project_arguments('-D_GNU_SOURCE', '-gline-tables-only', '-fsanitize=fuzzer-no-link', sanitizers, language: 'c')
add_project_link_arguments('-fsanitize=fuzzer', sanitizers, language: 'c')

top = meson.project_source_root() / '../..'
headers = include_directories('../..', '../../plugin-api')
libraries = [meson.get_compiler('c').find_library('m')]
image_libraries = ['libjpeg', 'libpng', 'libwebp', 'libwebpdemux']
foreach name : image_libraries + ['jansson', 'libpcre2-8', 'libutf8proc', 'libxxhash', 'threads', 'yaml-0.1', 'zlib']
    libraries += dependency(name)
endforeach

# Sources are globs, so that a new file needs no line here. tools/fuzz has Meson look again at each start.
groups = {
    'host': 'host/config/*.c host/formats/*.c host/base/*.c host/tokenizer/*.c host/loader/elf_file.c'
    + ' host/chat/*.c host/records/*.c kernels/cuda/autotune.c tests/fuzz/fuzz.c tests/fuzz/stand_in.c',
    'monitors': 'plugins/report/chart.c plugins/report/history.c plugins/report/markup.c plugins/tensorboard/events.c',
}
foreach name : ['arrays', 'csv', 'idx', 'image-folder', 'jsonl', 'text', 'tokens']
    groups += {name: 'plugins' / name / '*.c'}
endforeach

parsers = []
foreach name, globs : groups
    parsers += static_library(
        name,
        run_command('sh', '-c', 'cd "$0" && realpath ' + globs, top, check: true).stdout().strip().split('\n'),
        c_args: '-Dtn_plugin_descriptor=fuzz_' + name.underscorify(),
        include_directories: headers,
        dependencies: libraries,
    )
endforeach

targets = ['autotune', 'binary', 'globs', 'images', 'logs', 'model_folder', 'run_file', 'template', 'text', 'tokenizer']
foreach name : targets
    executable(name, name + '.c', include_directories: headers, link_with: parsers, dependencies: libraries)
endforeach
