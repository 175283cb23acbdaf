project(
    'tenter',
    'c',
    version: '0.2.0',
    meson_version: '>=1.0.1',
    default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

fs = import('fs')
cc = meson.get_compiler('c')
add_project_arguments(
    '-D_GNU_SOURCE',
    cc.get_supported_arguments('-Wshadow', '-Wvla', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wformat=2'),
    language: 'c',
)

libm = cc.find_library('m')
openmp = dependency('openmp')

# A private header is included by its path from the top, but the top is on no include path. Each folder instead has a
# view: a directory that holds a link to that folder alone. A library gets the views of the folders that it may use, so
# an include that points up does not build. Plugins get plugin_api alone.
view = {}
foreach folder : run_command('sh', '-c', 'echo kernels host/*/', check: true).stdout().split()
    folder = folder.strip('/')
    root = meson.project_build_root() / 'views' / fs.name(folder)
    run_command('mkdir', '-p', fs.parent(root / folder), check: true)
    run_command('ln', '-sfnr', meson.project_source_root() / folder, root / folder, check: true)
    view += {fs.name(folder): '-Iviews' / fs.name(folder)}
endforeach

# In a wheel the Python package is the prefix, since pip would scatter the usual folders.
wheel = get_option('wheel')
prefix = get_option('prefix')
if wheel
    prefix = import('python').find_installation(pure: false).get_install_dir() / 'tenter'
endif
libdir = prefix / (wheel ? 'lib' : get_option('libdir'))
includedir = prefix / get_option('includedir')
datadir = prefix / get_option('datadir')
program_dir = prefix / get_option('libexecdir') / 'tenter'
package_dir = wheel ? prefix : libdir / 'tenter/python/tenter'
plugin_dir = libdir / 'tenter/plugins'
module_dir = libdir / 'tenter/modules' # of the optional parts that libtenter opens by name; it is on its run path

subdir('plugin-api')
subdir('host/base')
subdir('host/comm')
subdir('kernels')
subdir('host')
subdir('host/python/tenter')
subdir('plugins')
subdir('examples')
install_subdir('examples', install_dir: datadir / 'tenter', exclude_files: ['meson.build', 'quickstart'])
if not get_option('tests').disabled()
    subdir('tests')
endif
