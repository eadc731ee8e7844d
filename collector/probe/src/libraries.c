// Finds the libraries that the process has loaded, and searches for CUPTI.
// accelerator.CheckCUPTI, in Go, repeats that search from outside.
#include "probe.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A search looks for the first loaded library whose path matches, and keeps a copy of that path.
struct search {
    bool (*matches)(const char *path, const char *wanted);
    const char *wanted;
    char path[PATH_MAX];
};

static bool file_name_begins(const char *path, const char *prefix) {
    const char *slash = strrchr(path, '/');
    return strncmp(slash ? slash + 1 : path, prefix, strlen(prefix)) == 0;
}

static bool path_contains(const char *path, const char *part) { return strstr(path, part) != NULL; }

// match_library is dl_iterate_phdr's callback. It only copies a path, because the loader's lock is held meanwhile.
static int match_library(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    if (!library->dlpi_name || !search->matches(library->dlpi_name, search->wanted)) {
        return 0;
    }
    snprintf(search->path, sizeof search->path, "%s", library->dlpi_name);
    return 1;
}

void *loaded_library(const char *prefix) {
    struct search search = {.matches = file_name_begins, .wanted = prefix};
    return dl_iterate_phdr(match_library, &search) ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

// query_library calls a function that gives one number, in a library that is loaded already. It returns false if
// there is no such library or function, or if the call fails.
static bool query_library(const char *library_prefix, const char *function, int *answer) {
    void *library = loaded_library(library_prefix);
    int (*get)(int *) = library ? (int (*)(int *))dlsym(library, function) : NULL;
    return get && get(answer) == 0;
}

int library_version(const char *library_prefix, const char *function) {
    int version;
    return query_library(library_prefix, function, &version) ? version : 0;
}

bool cuda_is_initialised(void) {
    int devices;
    return query_library("libcuda.so", "cuDeviceGetCount", &devices);
}

int cuda_driver_version(void) { return library_version("libcuda.so", "cuDriverGetVersion"); }

// Before CUDA 12 the question would initialise the runtime, so it is not asked.
int cuda_runtime_version(void) {
    return loaded_library("libcudart.so.11") ? 11000 : library_version("libcudart.so", "cudaRuntimeGetVersion");
}

// An opener returns NULL unless there is a library at the path. The search for CUPTI takes one, so that it can
// either load the library or only look for it.
typedef void *(*opener)(const char *path);

static void *load_library(const char *path) { return dlopen(path, RTLD_LAZY); }

// in_loader_cache reports whether ldconfig has listed a library of that name.
static bool in_loader_cache(const char *soname) {
    FILE *cache = fopen("/etc/ld.so.cache", "re");
    char *string = NULL;
    size_t room = 0;
    bool found = false;
    while (cache && !found && getdelim(&string, &room, 0, cache) > 0) {
        found = strstr(string, soname) != NULL;
    }
    free(string);
    if (cache) {
        fclose(cache);
    }
    return found;
}

// on_library_path reports whether a directory of LD_LIBRARY_PATH has a library of that name.
static bool on_library_path(const char *soname) {
    const char *directories = secure_getenv("LD_LIBRARY_PATH");
    for (size_t size; directories && *directories; directories += size + (directories[size] != 0)) {
        char path[PATH_MAX];
        size = strcspn(directories, ":;");
        snprintf(path, sizeof path, "%.*s/%s", (int)size, directories, soname);
        if (access(path, R_OK) == 0) {
            return true;
        }
    }
    return false;
}

// check_library_exists is the opener for when the worker must stay untouched. Its result is not a handle.
static void *check_library_exists(const char *path) {
    static char found;
    bool exists = strchr(path, '/') ? access(path, R_OK) == 0 : on_library_path(path) || in_loader_cache(path);
    return exists ? &found : NULL;
}

// open_cupti_in tries directory/subdirectory/libcupti.so.MAJOR. The directory may be NULL or empty.
static void *open_cupti_in(opener open_library, const char *directory, const char *subdirectory, int major) {
    char path[2 * PATH_MAX];
    if (!directory || !*directory) {
        return NULL;
    }
    snprintf(path, sizeof path, "%s/%s/libcupti.so.%d", directory, subdirectory, major);
    return open_library(path);
}

// open_installed_cupti tries each place where pip or a CUDA toolkit puts CUPTI of a major version, beginning with
// those nearest to the process's own CUDA runtime.
static void *open_installed_cupti(opener open_library, int major) {
    struct search runtime = {.matches = file_name_begins, .wanted = "libcudart.so"};
    if (dl_iterate_phdr(match_library, &runtime) && strrchr(runtime.path, '/')) {
        *strrchr(runtime.path, '/') = 0;
    }
    struct search python = {.matches = path_contains, .wanted = "-packages/"};
    if (dl_iterate_phdr(match_library, &python)) {
        strstr(python.path, python.wanted)[strlen(python.wanted) - 1] = 0;
    }
    char wheel[32], soname[32];
    snprintf(wheel, sizeof wheel, "nvidia/cu%d/lib", major);
    snprintf(soname, sizeof soname, "libcupti.so.%d", major);
    const char *home = secure_getenv("CUDA_HOME");
    const char *const beside_cuda[][2] = {
        {runtime.path, "."},          {runtime.path, "../../cuda_cupti/lib"}, {runtime.path, "../extras/CUPTI/lib64"},
        {python.path, wheel},         {python.path, "nvidia/cuda_cupti/lib"}, {home, "lib64"},
        {home, "extras/CUPTI/lib64"},
    };
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT(beside_cuda); i++) {
        library = open_cupti_in(open_library, beside_cuda[i][0], beside_cuda[i][1], major);
    }
    library = library ? library : open_library(soname);
    library = library ? library : open_cupti_in(open_library, "/usr/local/cuda", "lib64", major);
    return library ? library : open_cupti_in(open_library, "/usr/local/cuda", "extras/CUPTI/lib64", major);
}

// find_cupti returns the CUPTI that is loaded already, or the one that KERNELIGHT_CUPTI names, or an installed one.
// If there is none, it returns NULL and says what to install.
static void *find_cupti(opener open_library, struct text *why_not) {
    // Two copies of CUPTI in one process would fight over the driver.
    void *library = loaded_library("libcupti.so");
    library = library ? library : loaded_library("libcupti-"); // Some wheels rename it.
    if (library) {
        return library;
    }
    const char *chosen = secure_getenv("KERNELIGHT_CUPTI");
    if (chosen) {
        library = open_library(chosen);
        if (!library) {
            text_add(why_not, "cannot load KERNELIGHT_CUPTI: %s", open_library == load_library ? dlerror() : chosen);
        }
        return library;
    }
    // With the runtime linked in statically, only the driver's version is known, and it runs older ones too.
    int runtime = cuda_runtime_version() / 1000;
    int major = runtime ? runtime : cuda_driver_version() / 1000;
    if (major < 12) {
        text_add(why_not, "it uses CUDA %d, and the probe needs 12.6 or later; try --engine-url", major);
        return NULL;
    }
    for (int tried = major; !library && tried >= (runtime ? runtime : 12); tried--) {
        library = open_installed_cupti(open_library, tried);
    }
    if (!library) {
        text_add(why_not,
                 "libcupti.so.%d is not installed; run `pip install '%s==%d.*'` in the worker's environment, then "
                 "attach again",
                 major, major == 12 ? "nvidia-cuda-cupti-cu12" : "nvidia-cuda-cupti", major);
    }
    return library;
}

void *open_cupti(struct text *why_not) { return find_cupti(load_library, why_not); }

bool has_cupti(struct text *why_not) { return find_cupti(check_library_exists, why_not) != NULL; }
