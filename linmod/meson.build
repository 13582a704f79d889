# Each kernel is built once for each level; _backend.py picks one at import.
kernels = [
  '_products', '_grams', '_layouts', '_screen', '_cd_fast', '_lars', '_polynomial', '_losses', '_sgd_fast', '_sag',
  '_subsets', '_rows', '_glm_fast', '_sweeper',
]
levels = {'baseline': []}
# clang-cl takes -march too, but has no `__GNUC__` and does not link the runtime behind `__builtin_cpu_supports`.
if host_machine.cpu_family() == 'x86_64' and cc.get_argument_syntax() == 'gcc' and cc.has_argument('-march=x86-64-v4')
  levels += {
    'avx2': ['-march=x86-64-v3'],
    'avx512': ['-march=x86-64-v4', '-mprefer-vector-width=512'],
  }
endif

checked = get_option('checked')
checks = checked ? 'True' : 'False'
cython = [
  find_program('cython'), '-3', '--fast-fail', '--depfile', '-I', meson.project_source_root(),
  '-X', f'boundscheck=@checks@,initializedcheck=@checks@,wraparound=False,cdivision=True,auto_pickle=False',
]
c_args = cc.get_supported_arguments(
  '-fno-math-errno', '-fno-trapping-math', '-ffp-contract=fast', '-fno-loop-unroll-and-jam',
  '-Wno-unused-function', '-Wno-discarded-qualifiers', '-Wno-array-bounds', '-Wno-maybe-uninitialized',
  '-Wno-incompatible-pointer-types-discards-qualifiers',
)
if cc.get_argument_syntax() == 'gcc'
  # A line passed to a function that is not inlined goes through memory, which costs more than a short row does.
  c_args += '-DCYTHON_INLINE=inline __attribute__((always_inline))'
endif
sanitizers = checked ? ['-fsanitize=address,undefined,float-cast-overflow', '-fno-sanitize-recover=all'] : []
if checked
  c_args += sanitizers + ['-O1', '-g1', '-fno-omit-frame-pointer']  # -O3 takes several times as long to compile
endif
common = {
  'link_args': sanitizers,
  'dependencies': cc.find_library('m', required: false),
  'limited_api': '3.11',
  'install': true,
  'subdir': 'linmod',
}

# Cython's memoryview runtime, built once in place of a copy in each extension.
runtime = custom_target(
  output: '_cython_runtime.c',
  command: [find_program('cython'), '-3', '--generate-shared', '@OUTPUT@'],
)
py.extension_module('_cython_runtime', runtime, c_args: c_args, kwargs: common)

modules = {}
foreach name : ['_matrix', '_cpu', '_qr', '_brief', '_newton']
  modules += {name: [name, []]}
endforeach
foreach kernel : kernels
  foreach level, flags : levels
    modules += {f'@kernel@_@level@': [kernel, flags]}
  endforeach
endforeach

foreach name, module : modules
  source = custom_target(
    input: module[0] + '.pyx',
    output: name + '.c',
    depfile: name + '.c.dep',
    command: cython + [
      '--shared', 'linmod._cython_runtime', '--module-name', 'linmod.' + name, '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  defines = ['-DLINMOD_LEVELS=@0@'.format(levels.keys().length())]
  py.extension_module(name, source, c_args: c_args + defines + module[1], kwargs: common)
endforeach
