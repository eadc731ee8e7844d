#include "probe.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

// visit only copies a path: the loader's lock is held meanwhile.
static int visit(struct dl_phdr_info *library, size_t size, void *data) {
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
    return dl_iterate_phdr(visit, &search) ? dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

// ask calls a function that gives one number, in a library that is loaded already.
static bool ask(const char *library_prefix, const char *function, int *answer) {
    void *library = loaded_library(library_prefix);
    int (*get)(int *) = library ? (int (*)(int *))dlsym(library, function) : NULL;
    return get && get(answer) == 0;
}

int library_version(const char *library_prefix, const char *function) {
    int version;
    return ask(library_prefix, function, &version) ? version : 0;
}

bool cuda_is_initialised(void) {
    int devices;
    return ask("libcuda.so", "cuDeviceGetCount", &devices);
}

int cuda_driver_version(void) { return library_version("libcuda.so", "cuDriverGetVersion"); }

// Before CUDA 12 the question would initialise the runtime, so it is not asked.
int cuda_runtime_version(void) {
    return loaded_library("libcudart.so.11") ? 11000 : library_version("libcudart.so", "cudaRuntimeGetVersion");
}

// An opener returns NULL unless there is a library at the path.
typedef void *(*opener)(const char *path);

static void *load(const char *path) { return dlopen(path, RTLD_LAZY); }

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

static bool on_library_path(const char *soname) {
    const char *folders = secure_getenv("LD_LIBRARY_PATH");
    for (size_t size; folders && *folders; folders += size + (folders[size] != 0)) {
        char path[PATH_MAX];
        size = strcspn(folders, ":;");
        snprintf(path, sizeof path, "%.*s/%s", (int)size, folders, soname);
        if (access(path, R_OK) == 0) {
            return true;
        }
    }
    return false;
}

// look stands in for load where the worker must stay untouched. Its result is no handle.
static void *look(const char *path) {
    static char found;
    return (strchr(path, '/') ? access(path, R_OK) == 0 : on_library_path(path) || in_loader_cache(path)) ? &found : NULL;
}

static void *open_in(opener try, const char *folder, const char *subfolder, int major) {
    char path[2 * PATH_MAX];
    if (!folder || !*folder) {
        return NULL;
    }
    snprintf(path, sizeof path, "%s/%s/libcupti.so.%d", folder, subfolder, major);
    return try(path);
}

static void *open_installed_cupti(opener try, int major) {
    struct search runtime = {.matches = file_name_begins, .wanted = "libcudart.so"};
    if (dl_iterate_phdr(visit, &runtime) && strrchr(runtime.path, '/')) {
        *strrchr(runtime.path, '/') = 0;
    }
    struct search python = {.matches = path_contains, .wanted = "-packages/"};
    if (dl_iterate_phdr(visit, &python)) {
        strstr(python.path, python.wanted)[strlen(python.wanted) - 1] = 0;
    }
    char wheel[32], soname[32];
    snprintf(wheel, sizeof wheel, "nvidia/cu%d/lib", major);
    snprintf(soname, sizeof soname, "libcupti.so.%d", major);
    const char *home = secure_getenv("CUDA_HOME");
    const char *const beside_cuda[][2] = {
        {runtime.path, "."},
        {runtime.path, "../../cuda_cupti/lib"},
        {runtime.path, "../extras/CUPTI/lib64"},
        {python.path, wheel},
        {python.path, "nvidia/cuda_cupti/lib"},
        {home, "lib64"},
        {home, "extras/CUPTI/lib64"},
    };
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT(beside_cuda); i++) {
        library = open_in(try, beside_cuda[i][0], beside_cuda[i][1], major);
    }
    library = library ? library : try(soname);
    library = library ? library : open_in(try, "/usr/local/cuda", "lib64", major);
    return library ? library : open_in(try, "/usr/local/cuda", "extras/CUPTI/lib64", major);
}

static void *find_cupti(opener try, struct text *why_not) {
    // Two copies of CUPTI in one process would fight over the driver.
    void *library = loaded_library("libcupti.so");
    library = library ? library : loaded_library("libcupti-"); // as some wheels rename it
    if (library) {
        return library;
    }
    const char *chosen = secure_getenv("KERNELIGHT_CUPTI");
    if (chosen) {
        if (!(library = try(chosen))) {
            text_add(why_not, "cannot load KERNELIGHT_CUPTI: %s", try == load ? dlerror() : chosen);
        }
        return library;
    }
    // With the runtime linked in statically, only the driver's version is known, and it runs older ones too.
    int runtime = cuda_runtime_version() / 1000, major = runtime ? runtime : cuda_driver_version() / 1000;
    if (major < 12) {
        text_add(why_not, "it uses CUDA %d, and the probe needs 12.6 or later; try --engine-url", major);
        return NULL;
    }
    for (int tried = major; !library && tried >= (runtime ? runtime : 12); tried--) {
        library = open_installed_cupti(try, tried);
    }
    if (!library) {
        text_add(why_not, "libcupti.so.%d is not installed; run `pip install '%s==%d.*'` in the worker's environment, then attach again",
                 major, major == 12 ? "nvidia-cuda-cupti-cu12" : "nvidia-cuda-cupti", major);
    }
    return library;
}

void *open_cupti(struct text *why_not) { return find_cupti(load, why_not); }

bool has_cupti(struct text *why_not) { return find_cupti(look, why_not) != NULL; }
