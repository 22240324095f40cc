language: c++
base_os_version: ubuntu-24-04
fuzzing_engines:
  - libfuzzer
# Not memory: the distribution's zlib is not instrumented.
sanitizers:
  - address
  - undefined
