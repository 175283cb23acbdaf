// Runs the hooks of a Python file. This starts an interpreter, unless the process has one, and hands the file to the
// package `tenter`, which adds a hook for each class. Python's library is opened only then, so any version will do and
// nothing links to it. It is never finalized, because NumPy and its like cannot be loaded twice.
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <tenter/hooks.h>
#include <unistd.h>
#include <wchar.h>

// _plugin.py reads the first three.
typedef struct python {
    const char *file;
    tn_list classes, arguments;
    const char *interpreter;

    void *library; // once the package may have something to close
} python;

#define PYTHON(library, type, name) ((type)dlsym(library, name))

// What a Python says of itself.
typedef struct installation {
    char program[PATH_MAX], library[PATH_MAX];
} installation;

// False unless it is new enough and has NumPy. -I keeps it from importing out of the current folder, which may be a
// downloaded model's.
static bool ask(const char *program, installation *found) {
    static const char script[] =
        "import importlib.machinery as m, os, site, sys, sysconfig\n"
        "library = '%(LIBDIR)s/libpython%(LDVERSION)s.so.1.0' % sysconfig.get_config_vars()\n"
        "path = sys.path + [site.getusersitepackages()] + os.getenv('PYTHONPATH', '').split(':')\n"
        "if sys.version_info >= (3, 10) and m.PathFinder.find_spec('numpy', path):\n"
        "    for text in sys.executable, library: os.write(1, os.fsencode(text).ljust(int(sys.argv[1]), bytes(1)))";
    posix_spawn_file_actions_t actions;
    pid_t child;
    int ends[2];
    char width[16];
    if (access(program, X_OK) != 0 || pipe2(ends, O_CLOEXEC) != 0) return false;
    snprintf(width, sizeof width, "%d", PATH_MAX);
    char *const arguments[] = {(char *)program, "-I", "-c", (char *)script, width, NULL};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const bool started = posix_spawn(&child, program, &actions, NULL, arguments, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    FILE *answer = fdopen(ends[0], "r");
    const bool answered = answer && fread(found, sizeof *found, 1, answer) == 1;
    answer ? fclose(answer) : close(ends[0]);
    if (started) waitpid(child, NULL, 0);
    return answered && !found->program[PATH_MAX - 1] && !found->library[PATH_MAX - 1];
}

static bool search_path(installation *found) {
    char program[PATH_MAX];
    for (const char *rest = getenv("PATH"); rest && *rest; rest += *rest == ':') {
        const int length = (int)strcspn(rest, ":");
        snprintf(program, sizeof program, "%.*s/python3", length, rest);
        if (*rest == '/' && ask(program, found)) return true;
        rest += length;
    }
    return false;
}

static tn_status start_interpreter(tn_instance *self, void **library) {
    const char *given = ((const python *)self->state)->interpreter;
    installation found;
    if (!(given ? ask(given, &found) : search_path(&found)))
        return self->host->fail(self, TN_BAD_INPUT,
                                "%s is %sPython 3.10 or later with NumPy; name one with the option `interpreter`",
                                given ? given : "no python3 on PATH", given ? "not " : "");
    // Extension modules expect its symbols to be global.
    if (!(*library = dlopen(found.library, RTLD_NOW | RTLD_GLOBAL)))
        return self->host->fail(self, TN_BAD_INPUT,
                                "the shared library of %s does not load (%s); install it, or use the `tenter` program "
                                "that pip installs, which needs none",
                                found.program, dlerror());
    // By its name it finds its standard library and its virtual environment.
    const wchar_t *name =
        PYTHON(*library, wchar_t * (*)(const char *, size_t *), "Py_DecodeLocale")(found.program, NULL);
    PYTHON(*library, void (*)(const wchar_t *), "Py_SetProgramName")(name);
    PYTHON(*library, void (*)(int), "Py_InitializeEx")(0); // with no signal handlers
    PYTHON(*library, void *(*)(void), "PyEval_SaveThread")();
    return TN_OK;
}

// The script is given only addresses, so no text of the user's is ever read as code.
static tn_status call_package(tn_instance *self, const char *function, const char *folder) {
    void *library = ((const python *)self->state)->library;
    char script[1024];
    snprintf(script, sizeof script,
             "exec('''import ctypes, importlib.util as util, os, sys\n"
             "if 'tenter' not in sys.modules:\n"
             "    folder = os.path.normpath(os.fsdecode(ctypes.string_at(%" PRIuPTR ")))\n"
             "    spec = util.spec_from_file_location('tenter', folder + '/__init__.py')\n"
             "    sys.modules['tenter'] = util.module_from_spec(spec)\n"
             "    spec.loader.exec_module(sys.modules['tenter'])\n"
             "from tenter import _plugin\n"
             "_plugin.%s(%" PRIuPTR ")''', {})",
             (uintptr_t)folder, function, (uintptr_t)self);
    const int lock = PYTHON(library, int (*)(void), "PyGILState_Ensure")();
    const int failed = PYTHON(library, int (*)(const char *), "PyRun_SimpleString")(script);
    PYTHON(library, void (*)(int), "PyGILState_Release")(lock);
    return failed ? TN_FAILED : TN_OK;
}

// The one that was built or installed with this file.
static bool find_package(char folder[PATH_MAX]) {
    static const char *const ways[] = {TN_TO_PACKAGE, "../host/python/tenter"};
    Dl_info own;
    for (size_t i = 0; i < sizeof ways / sizeof *ways && dladdr(ways, &own); i++) {
        const int length = (int)(strrchr(own.dli_fname, '/') - own.dli_fname);
        snprintf(folder, PATH_MAX, "%.*s/%s/_abi.py", length, own.dli_fname, ways[i]);
        if (access(folder, R_OK) != 0) continue;
        *strrchr(folder, '/') = '\0';
        return true;
    }
    return false;
}

static tn_status create(tn_instance *self) {
    python *state = self->state;
    char folder[PATH_MAX];
    if (!find_package(folder))
        return self->host->fail(self, TN_FAILED, "the package tenter is not installed beside it");
    void *library = dlopen(NULL, RTLD_NOW);
    int (*is_running)(void) = PYTHON(library, int (*)(void), "Py_IsInitialized");
    if (!(is_running && is_running()) && start_interpreter(self, &library) != TN_OK) return TN_BAD_INPUT;
    state->library = library;
    if (call_package(self, "create", folder) == TN_OK) return TN_OK;
    state->library = NULL;
    return self->host->fail(self, TN_FAILED, "the package in %s does not load", folder);
}

static void destroy(tn_instance *self) {
    if (((const python *)self->state)->library) (void)call_package(self, "destroy", ""); // Python has said why
}

static const tn_option options[] = {
    TN_PATH(python, file, NULL, "a Python file with subclasses of Callback or SchedulerHook"),
    TN_TEXTS(python, classes, "", NULL, "those to run, rather than all that the file defines"),
    TN_PAIRS(python, arguments, "", NULL, "keyword arguments for their constructors"),
    TN_PATH(python, interpreter, "", "the Python to use, rather than the first python3 on PATH that has NumPy"),
};
static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE}; // which makes it a hook
static const tn_table *const tables[] = {&callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "python",
    .version = "1.0",
    .summary = "runs the callbacks, scheduler hooks and rewards of a Python file",
    .flags = TN_ADDS_HOOKS,
    .state_size = sizeof(python),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = destroy,
};
