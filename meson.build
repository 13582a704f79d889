project(
  'linmod', 'c', 'cython',
  version: '0.2.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

subdir('linmod')

install_subdir(
  'linmod',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_files: ['meson.build'],
  exclude_directories: [
    '__pycache__', '_core/__pycache__', '_design/__pycache__', '_estimators/__pycache__', '_solvers/__pycache__',
  ],
)
