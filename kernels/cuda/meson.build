# Meson's own CUDA support tracks no headers and ignores symbol visibility, so nvcc runs as a custom target.
toolkit = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout().strip()))
cuda_folders = []
foreach folder : ['lib64', 'lib', 'lib' / host_machine.cpu_family() + '-linux-gnu']
    if fs.exists(toolkit / folder / 'libcudart.so') and cuda_folders.length() == 0
        cuda_folders += toolkit / folder
    endif
endforeach
cuda_headers = declare_dependency(
    compile_args: toolkit == '/usr' ? [] : ['-isystem', toolkit / 'include'],
    dependencies: [kernel_headers, comm_headers],
)
cudart = cc.find_library('cudart', dirs: cuda_folders, required: get_option('cuda'))
cublas = cc.find_library('cublasLt', dirs: cuda_folders, required: get_option('cuda'))
has_cuda = cudart.found() and cublas.found()
if not has_cuda
    subdir_done()
endif

# NCCL may be in the toolkit's folder or the system's.
nccl = cc.find_library('nccl', dirs: cuda_folders, required: false)
has_nccl = nccl.found() and cc.has_header_symbol('nccl.h', 'ncclCommSplit', dependencies: cuda_headers)

# The emulator in tests/ builds these same files.
cuda_host_sources = portable_sources + files(
    'attention.c',
    'autotune.c',
    'convolution.c',
    'cublas.c',
    'cuda.c',
    'fast_paths.c',
    'fused_attention.c',
    'matmul.c',
    'own_products.c',
    'probes.c',
    'staging.c',
)
cuda_host_objects = kernels_library.extract_objects('harness/trial.c', 'pool.c', 'random.c')
cuda_host_needs = [cuda_headers, cublas, libm, openmp.partial_dependency(link_args: true)]
nccl_sources = files('nccl.c') + portable_sources
cuda_kernel_names = [
    'attention_weights',
    'batch_norm',
    'byte_blocks',
    'convolution',
    'dequantize',
    'elementwise',
    'few_rows',
    'flash_backward',
    'flash_forward',
    'indexing',
    'kv_cache',
    'loss',
    'norm',
    'optimizer',
    'plain_product',
    'softmax',
    'sums',
    'tile_product',
    'top_k',
    'untuned',
    'windows',
]
has_cudnn = false
if not get_option('nvcc')
    subdir_done()
endif

nvcc_flags = [
    '-std=c++17',
    '-O3',
    '-D_GNU_SOURCE',
    view['kernels'],
    view['base'],
    '-I' + meson.project_source_root() / 'plugin-api',
    '-Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics,-Wall,-Wextra',
    '-Xptxas=--warn-on-spills,--warn-on-local-memory-usage',
]
if get_option('werror')
    nvcc_flags += '-Werror=all-warnings'
endif
architectures = get_option('architectures')
if architectures.length() == 0
    known = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
    foreach architecture : ['80', '90', '100', '120']
        architectures += 'sm_' + architecture in known ? [architecture] : []
    endforeach
endif
# The kernels use nothing that the oldest lacks. So its PTX is made once, which is half of nvcc's work, and assembled for
# each. The PTX goes in too, and the driver compiles it for any newer card.
nvcc_flags += '-gencode=arch=compute_@0@,code=[compute_@0@,sm_@1@]'.format(architectures[0], ',sm_'.join(architectures))

toolkit_rpath = toolkit == '/usr' ? [] : cuda_folders
objects = []
foreach name : cuda_kernel_names
    objects += custom_target(
        input: 'device' / name + '.cu',
        output: name + '.o',
        depfile: name + '.d',
        command: [nvcc, nvcc_flags, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    )
endforeach
shared_library(
    'tenter-cuda',
    cuda_host_sources,
    objects,
    objects: cuda_host_objects,
    dependencies: [cuda_host_needs, cudart],
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: module_dir,
    build_rpath: '$ORIGIN',
    install_rpath: ':'.join(['$ORIGIN'] + toolkit_rpath),
)
if has_nccl
    shared_library(
        'tenter-nccl',
        nccl_sources,
        dependencies: [cuda_headers, cudart, nccl, libm],
        gnu_symbol_visibility: 'hidden',
        install: true,
        install_dir: module_dir,
        install_rpath: ':'.join(toolkit_rpath),
    )
endif

# cuDNN's front end is a library of headers that no toolkit has. `tools/setup cudnn` puts them here.
frontend = run_command('sh', '-c', 'echo "${XDG_CACHE_HOME:-$HOME/.cache}"', check: true).stdout().strip() / 'tenter/cudnn/include'
cudnn = [
    cc.find_library('cudnn', dirs: cuda_folders, required: false),
    cc.find_library('nvrtc', dirs: cuda_folders, required: false),
]
has_cudnn = (
    fs.exists(frontend / 'cudnn_frontend.h')
    and cudnn[0].found()
    and cudnn[1].found()
    and cc.has_header_symbol('cudnn.h', 'CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR', dependencies: cuda_headers) # 9.8
    and add_languages('cpp', native: false, required: false)
)
if has_cudnn
    # It only describes graphs, and its headers are slow enough to compile without optimizing.
    cudnn_module = shared_library(
        'tenter-cudnn',
        'cudnn_module.cpp',
        portable_sources,
        cpp_args: ['-isystem', frontend, '-DCUDNN_FRONTEND_SKIP_JSON_LIB'],
        dependencies: [cuda_headers, cudart, cudnn, libm],
        gnu_symbol_visibility: 'inlineshidden',
        implicit_include_directories: false, # our cuda.h would hide the toolkit's
        override_options: ['cpp_std=c++17', 'optimization=0'],
        install: true,
        install_dir: module_dir,
        install_rpath: ':'.join(toolkit_rpath),
    )
endif
