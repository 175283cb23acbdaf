# Each plugin, with the outside libraries that it uses. They are all built here, so that the .so files lie side by side.
plugins = {
    '1f1b': [],
    'accumulate': [],
    'adam': [],
    'adamw': [],
    'arrays': [],
    'augment': [],
    'constant': [],
    'cosine': [],
    'cross-entropy': [],
    'csv': [],
    'data-process': [],
    'early-stopping': [],
    'ema': [],
    'freeze': [],
    'gpipe': [],
    'gpt2': [],
    'idx': [dependency('zlib')],
    'image-folder': [
        dependency('jansson'),
        dependency('libjpeg'),
        dependency('libpng'),
        dependency('libwebp'),
        dependency('libwebpdemux'),
        dependency('threads'),
    ],
    'interleaved': [],
    'jsonl': [],
    'keep-best': [],
    'linear': [],
    'llama': [],
    'lora': [dependency('libpcre2-8')],
    'metric': [],
    'mixup': [],
    'parquet': [dependency('dl')],
    'progress': [],
    'report': [dependency('jansson')],
    'sgd': [],
    'split-even': [],
    'split-tokens': [],
    'synthetic': [],
    'tensorboard': [],
    'text': [],
    'tokens': [],
    'trace': [],
    'vit': [],
    'zero-bubble': [],
}
# Sources besides NAME/NAME.c.
more_sources = {
    'csv': ['rows.c'],
    'image-folder': [
        'decode.c',
        'decode_jpeg.c',
        'decode_png.c',
        'decode_webp.c',
        'exif.c',
        'listing.c',
        'recipe.c',
        'resize.c',
        'workers.c',
    ],
    'lora': ['targets.c'],
    'llama': ['gguf.c'],
    'parquet': ['duckdb.c'],
    'report': ['chart.c', 'history.c', 'markup.c', 'page.c'],
    'tensorboard': ['events.c'],
    'tokens': ['shard.c'],
    'trace': ['array_file.c'],
}

# Like a stranger's, they see plugin-api alone, and may not refer to any symbol of the host.
foreach name, libraries : plugins
    sources = [name / name + '.c']
    foreach file : more_sources.get(name, [])
        sources += name / file
    endforeach
    shared_library(
        name,
        sources,
        name_prefix: '',
        dependencies: [plugin_api, libm, libraries],
        gnu_symbol_visibility: 'hidden',
        install: true,
        install_dir: plugin_dir,
    )
endforeach
