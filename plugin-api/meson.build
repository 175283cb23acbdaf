plugin_api = declare_dependency(include_directories: include_directories('.'))
install_subdir('tenter', install_dir: includedir)
