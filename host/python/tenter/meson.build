# The package is put together in the build folder, from where it can be imported as it is.
package = []
foreach name : '''__init__ __main__ _batch _bridge _call _callback _context _core _functions _given _inputs _loss
        _methods _plugin _signals _state _tensor _trainer _transformers _views trackers'''.split()
    package += fs.copyfile(name + '.py', install: true, install_dir: package_dir)
endforeach
package += fs.copyfile('py.typed', install: true, install_dir: package_dir)

# Each after those that it uses.
headers = []
foreach name : ['plugin', 'ops', 'optimizer', 'dataset', 'model', 'model_config', 'reward', 'hooks']
    headers += files('../../../plugin-api/tenter' / name + '.h')
endforeach
package += custom_target(
    input: ['../bind.py', headers, '../../include/tenter/trainer.h'],
    output: ['_abi.py', 'ops.py'],
    command: [
        find_program('python3'),
        '@INPUT@',
        '--output=@OUTDIR@',
        '--define=VERSION=' + meson.project_version(),
        '--define=TO_LIBRARY=' + ways['package to lib'] / 'libtenter.so',
        '--define=TO_PROGRAM=' + ways['package to program'] / 'host',
    ],
    install: true,
    install_dir: package_dir,
)
